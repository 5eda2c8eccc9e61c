#include "shardwright/import.h"
