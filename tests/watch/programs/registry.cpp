// Keeps each vector if its argument is `fault`.

#include <cstring>
#include <map>
#include <unistd.h>
#include <vector>

std::map<int, std::vector<float>> registry;

void record(int key) {
    registry[key] = std::vector<float>(5000); // culprit
}

int main(int, char **arguments) {
    for (int round = 0; round < 1000; round++, usleep(1000))
        record(std::strcmp(arguments[1], "fault") ? 0 : round);
}
