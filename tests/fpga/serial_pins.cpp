// The Verilated board design, with its UART pins wired to the pseudo-terminal on stdin.
// It ends when that closes, or after an hour. Build it with -DDIVISOR=<cycles a bit>.
#include <poll.h>
#include <unistd.h>

#include <cstdint>
#include <deque>
#include <string>

#include "Vane_board.h"

int main() {
    alarm(3600);
    VerilatedContext context;
    Vane_board board{&context};
    std::deque<bool> levels;  // for rx, one a cycle
    std::string received;
    unsigned since_start = 0, byte = 0, quiet = 0;
    for (uint64_t cycle = 0;; cycle++) {
        if (cycle % 256 == 255) {
            if (!received.empty() && write(0, received.data(), received.size()) < 0) return 0;
            received.clear();
            // Sleep when nobody has spoken for a while: the host polls a busy engine.
            pollfd terminal{0, POLLIN, 0};
            if (poll(&terminal, 1, quiet > 1024 ? -1 : 0) > 0) {
                uint8_t bytes[4096];
                const ssize_t count = read(0, bytes, sizeof bytes);
                if (count <= 0) return 0;
                for (ssize_t i = 0; i < count; i++)
                    for (int bit = 0; bit < 10; bit++)
                        levels.insert(levels.end(), DIVISOR, (0x200 | bytes[i] << 1) >> bit & 1);
            }
        }
        quiet = levels.empty() && !since_start ? quiet + 1 : 0;
        board.rst = cycle < 2;
        board.rx = levels.empty() || levels.front();
        if (!levels.empty()) levels.pop_front();
        board.clk = 0;
        board.eval();
        board.clk = 1;
        board.eval();

        if (since_start || !board.tx) {
            const unsigned bit = since_start / DIVISOR;
            const bool middle = since_start++ % DIVISOR == DIVISOR / 2;
            if (middle && bit < 9) byte = (byte >> 1 | board.tx << 7) & 0xff;
            if (middle && bit == 9) {
                if (!board.tx) return 1;  // no stop bit
                received += char(byte);
                since_start = 0;
            }
        }
    }
}
