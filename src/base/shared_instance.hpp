#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "base/fork.hpp"

namespace riser {

/// The T that this process's users of this key share, or else a new one from these arguments. It
/// goes with its last user.
template <class T, class Key, class... Arguments>
std::shared_ptr<T> shared_instance(const Key& key, const Arguments&... arguments) {
  struct Instances {
    /// A T's constructor may take locks whose holders look for one that exists. They need only the
    /// second.
    std::mutex making;
    std::mutex mutex;
    std::map<Key, std::weak_ptr<T>> by_key;
  };
  auto& instances = process_wide<Instances>();
  const auto find = [&] {
    const std::scoped_lock lock(instances.mutex);
    const auto known = instances.by_key.find(key);
    return known != instances.by_key.end() ? known->second.lock() : nullptr;
  };
  if (auto instance = find()) return instance;
  const std::scoped_lock making(instances.making);
  if (auto instance = find()) return instance;
  auto instance = std::make_shared<T>(arguments...);
  const std::scoped_lock lock(instances.mutex);
  std::erase_if(instances.by_key, [](const auto& entry) { return entry.second.expired(); });
  instances.by_key[key] = instance;
  return instance;
}

}  // namespace riser
