// Prints the seconds that each cached eager op takes, as JSON. eager_ops.py runs it beside the same ops in JAX.
#include <chrono>
#include <iostream>
#include <string>

#include "shardwright/eager.h"

using namespace shardwright::eager;

int main(int argc, char** argv) {
  const int calls = argc > 1 ? std::stoi(argv[1]) : 1000;
  const Tensor x = full({16, 16}, 0.5);
  const Tensor table = ones({100'000, 16});
  const Tensor ids(std::vector<int>(64, 7), {64});
  const auto fused = jit([](const Tensor& a) { return tanh(matmul(a, a) + a); });
  const std::vector<std::pair<std::string, std::function<Tensor()>>> ops = {
      {"add", [&] { return x + x; }},
      {"times a number", [&] { return x * 2.0; }},
      {"matmul", [&] { return matmul(x, x); }},
      {"sum over an axis", [&] { return reduce_sum(x, {1}); }},
      {"lookup", [&] { return embedding(table, ids); }},
      {"a jitted function", [&] { return fused(x); }}};

  const char* separator = "{";
  for (const auto& [name, call] : ops) {
    call().wait();
    const auto start = std::chrono::steady_clock::now();
    for (int i = 1; i < calls; ++i) call();
    call().wait();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    std::cout << separator << '"' << name << "\": " << taken.count() / calls;
    separator = ", ";
  }
  std::cout << "}\n";
}
