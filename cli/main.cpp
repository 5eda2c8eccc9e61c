#include "cli/run.h"

int main(int argc, char** argv) { return shardwright::cli::run(argc, argv); }
