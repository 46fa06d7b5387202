// A map of sessions that nothing removes from, filled by several threads.
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

std::map<int, std::string> sessions;
std::mutex lock;

void serve(int first) {
    for (int id = first; id < first + 2500; id++) {
        std::vector<char> request(50000, 'x');
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
        std::lock_guard guard(lock);
        sessions[id].assign(request.data(), 700); // blamed
    }
}

int main() {
    std::thread one(serve, 0), two(serve, 10000);
    one.join(), two.join();
}
