// Abstract Unix sockets, which need no address and leave no file.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/deadline.hpp"
#include "bootstrap/hello.hpp"

namespace riser {

std::string root_socket(const JobId& id);
std::string leader_socket(const JobId& id);

/// Empty if nobody listens there. `abort_check` runs while the listener is too busy.
Descriptor connect_unix(const std::string& name, const AbortCheck& abort_check);
bool is_listening(const std::string& name);
/// Tries until somebody listens.
Descriptor connect_unix_with_retry(const std::string& name, const AbortCheck& abort_check);

/// A listener that nobody can hold up. It drops clients of another user, those whose first bytes
/// are no hello, and those that stay silent.
class UnixListener {
 public:
  struct Accepted {
    PrivateDescriptor socket;
    Hello hello;  ///< Its secret is yet to be checked.
  };

  /// Fails with invalid_usage if the name is taken.
  explicit UnixListener(const std::string& name);

  /// Returns the connections that have sent a hello: when there is any, when one of `also_watched`
  /// is ready, after a moment unless `indefinitely`, or sooner.
  std::vector<Accepted> await(bool indefinitely = false, std::span<const pollfd> also_watched = {});

  /// For a process that has no descriptor left: hands the next connection to `answer`, on a thread
  /// that has some. That must not keep the socket, or touch another.
  void answer_without_descriptors(const std::function<void(Accepted)>& answer);

  /// Ends this and every later await() at once. Any thread may call it.
  void shut();

 private:
  struct PendingConnection {
    PrivateDescriptor socket;
    Deadline deadline;
  };

  void accept_connection();

  PrivateDescriptor listener_;
  std::vector<PendingConnection> pending_;
};

}  // namespace riser
