// Short-lived threads free what the main thread has made.
#include <chrono>
#include <string>
#include <thread>
#include <vector>

int main() {
    auto now = std::chrono::steady_clock::now;
    for (auto end = now() + std::chrono::seconds(3); now() < end;) {
        std::vector<std::string> batch;
        for (int index = 0; index < 300; index++) batch.emplace_back(20 + index, 'x');
        std::thread([batch = std::move(batch)] {}).join();
    }
}
