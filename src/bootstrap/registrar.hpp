#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "bootstrap/enrolment.hpp"

namespace riser {

/// A thread that hands each job's board to its ranks. It is there before any rank, so that one can
/// fail or die at any moment and the rest still learn of it.
class Registrar {
 public:
  /// Has the registrar of this process, which is started if need be, serve the id that it returns.
  static JobId adopt(JobId id);

  /// Serves this id, and others that name the same registrar.
  explicit Registrar(const JobId& id);
  Registrar(const Registrar&) = delete;
  Registrar& operator=(const Registrar&) = delete;
  ~Registrar();

 private:
  void expect(const JobId& id);
  void serve();
  void review();
  void make_room() noexcept;

  Doorway doorway_;
  std::atomic<bool> ending_{false};

  std::mutex mutex_;  ///< Guards what follows.
  std::map<JobId::Token, Enrolment> jobs_;
  std::set<JobId::Token> active_;    ///< Those that have had a caller and not ended,
  std::deque<JobId::Token> failed_;  ///< and those kept to tell latecomers why.
  /// Given up when the process has no descriptor left, so that callers can be told that.
  PrivateDescriptor spare_;

  std::thread thread_;
};

}  // namespace riser
