// cocotb's main, and beside it the plainest loop that can run the same Verilated model.
// `simulator --bare` reads job.txt and load.bin, and prints cycles and processor seconds.
#define main cocotb_main
#include "cocotb_main.cpp"
#undef main

#include <cstdio>
#include <cstring>
#include <ctime>
#include <fstream>

static int bare_loop() {
    Vtop top;
    auto tick = [&top] {
        top.clk = 0;
        top.eval();
        top.clk = 1;
        top.eval();
    };
    std::ifstream job("job.txt");
    unsigned long base, latency, bandwidth, words, limit, address, value, cycles = 0;
    job >> base >> latency >> bandwidth >> words >> limit;
    top.dram_base = base;
    top.dram_latency = latency;
    top.dram_bandwidth = bandwidth;
    top.storage_words = words;
    top.rst = top.storage_load = 1;
    tick();
    top.rst = top.storage_load = 0;
    top.s_axil_wstrb = 0xf;
    top.s_axil_bready = 1;

    while (job >> address >> value) {
        top.s_axil_awaddr = address;
        top.s_axil_wdata = value;
        top.s_axil_awvalid = top.s_axil_wvalid = 1;
        for (unsigned long waited = 0; !top.s_axil_bvalid && waited < limit; waited++) tick();
        top.s_axil_awvalid = top.s_axil_wvalid = 0;
        tick();
    }
    std::clock_t start = std::clock();
    for (; !top.irq && cycles < limit; cycles++) tick();
    std::printf("%lu %f\n", cycles, double(std::clock() - start) / CLOCKS_PER_SEC);
    top.final();
    return !top.irq;
}

int main(int argc, char** argv) {
    return argc == 2 && !std::strcmp(argv[1], "--bare") ? bare_loop() : cocotb_main(argc, argv);
}
