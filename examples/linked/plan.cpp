// Plans a model file for a cluster. It links the compiler alone: no Arrow, and no PJRT plugin.

#include <shardwright/compiler.h>

#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "usage: plan MODEL CLUSTER\n";
    return 2;
  }
  std::cout << shardwright::compile_file(argv[1], {.cluster = argv[2]}).summary();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
