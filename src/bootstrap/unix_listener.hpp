// Abstract Unix sockets, which need no address and leave no file.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/deadline.hpp"
#include "bootstrap/hello.hpp"

namespace riser {

std::string bootstrap_root_socket(const JobId& id);
std::string hub_socket(const JobId& id);

/// Empty if nobody listens there. `abort check` runs while the listener is too busy.
Descriptor dial(const std::string& name, const AbortCheck& abort_check);
bool is_listening(const std::string& name);
/// Tries until somebody listens.
Descriptor dial_patiently(const std::string& name, const AbortCheck& abort_check);

/// A listener that nobody can hold up. It drops callers of another user, those whose first bytes
/// are no hello, and those that stay silent.
class UnixListener {
 public:
  struct Caller {
    PrivateDescriptor socket;
    Hello hello;  ///< Its secret is yet to be checked.
  };

  /// Fails with invalid_usage if the name is taken.
  explicit UnixListener(const std::string& name);

  /// Returns the callers that have greeted: when there is any, when one of `also_watched` has news,
  /// after a moment unless `patient`, or sooner.
  std::vector<Caller> await(bool patient = false, std::span<const pollfd> also_watched = {});

  /// For a process that has no descriptor left: hands the next caller to `answer`, on a thread that
  /// has some. That must not keep the socket, or touch another.
  void answer_without_descriptors(const std::function<void(Caller)>& answer);

  /// Ends this and every later await() at once. Any thread may call it.
  void shut();

 private:
  struct Stranger {
    PrivateDescriptor socket;
    Deadline deadline;
  };

  void accept_caller();

  PrivateDescriptor listener_;
  std::vector<Stranger> silent_;
};

}  // namespace riser
