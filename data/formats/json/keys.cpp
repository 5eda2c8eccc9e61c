#include "data/formats/json/keys.h"

#include "support/fail.h"

namespace shardwright {

int JsonKeys::find(const std::string& name) const {
  const auto found = nodes[0].children.find(folded(name));
  return found == nodes[0].children.end() ? -1 : nodes[found->second].key;
}

int JsonKeys::add(const std::string& name) {
  if (const int known = find(name); known >= 0) return known;
  const int key = static_cast<int>(keys.size());
  keys.push_back({name});
  const std::string path = folded(name);
  // The nodes on the way, each with the place in the path at which its children's names start.
  std::vector<std::pair<int, size_t>> above = {{0, 0}};
  for (size_t end = 0; end <= path.size(); ++end) {
    if (end < path.size() && path[end] != '.') continue;
    const int node = nodes[0].children.emplace(path.substr(0, end), static_cast<int>(nodes.size())).first->second;
    if (node == std::ssize(nodes)) nodes.emplace_back();
    nodes[node].below.push_back(key);
    if (above.size() > kDeepestJsonRow)
      bad_input("", "the key {} has more than {} parts; correct it", quote(name), kDeepestJsonRow);
    for (const auto& [parent, start] : above) nodes[parent].children.emplace(path.substr(start, end - start), node);
    above.emplace_back(node, end + 1);
  }
  return nodes[above.back().first].key = key;
}

}  // namespace shardwright
