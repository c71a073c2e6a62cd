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
    std::mutex mutex;
    std::map<Key, std::weak_ptr<T>> by_key;
  };
  auto& instances = process_wide<Instances>();
  const std::scoped_lock lock(instances.mutex);
  std::erase_if(instances.by_key, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<T>& known = instances.by_key[key];
  std::shared_ptr<T> instance = known.lock();
  if (!instance) known = instance = std::make_shared<T>(arguments...);
  return instance;
}

}  // namespace riser
