// Writing what a store holds without its slices and its parents.
#pragma once

#include "checkpoint/store.h"

namespace shardwright {

/// Whether a single file keeps only the touched rows of a tensor. It does so where the others would take over 4 GiB.
bool stays_sparse(const Store& store, const std::string& name);

/// Those that such a file has of a table.
int64_t rows_in_whole_file(const Store& store, const std::string& name);

/// One safetensors file of the tensors with these names, each in its `precision`. Until it is whole it lies in
/// `within`, or else beside its place. Without `attachments` it keeps the store's record.
void write_whole_file(const Store& store, const Path& path, const Names& names, const std::optional<Path>& within = {},
                      const std::optional<Attachments>& attachments = {});

/// Replaces the last link of the store's chain by a checkpoint that needs no other. Later deltas still lie over it.
void make_chain_whole(const Store& store);

}  // namespace shardwright
