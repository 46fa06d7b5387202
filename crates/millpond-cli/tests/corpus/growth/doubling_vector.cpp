// A vector asks for memory in a few large steps.
#include <unistd.h>
#include <vector>

int main() {
    std::vector<long> log;
    for (long entry = 0; entry < 5000000; entry++) {
        log.push_back(entry); // blamed
        if (entry % 2000 == 0) usleep(1000);
    }
}
