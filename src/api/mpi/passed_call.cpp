#include "api/mpi/passed_call.hpp"

#include "api/mpi/held_handles.hpp"
#include "api/mpi/open_work.hpp"
#include "api/mpi/progress_hook.hpp"
#include "api/mpi/requests.hpp"
#include "api/mpi/staging.hpp"
#include "base/error.hpp"

namespace riser::mpi {
namespace {

/// MPI runs it on host copies. The program's request completes when the result is on the card.
class StagedCall final : public OpenWork, public std::enable_shared_from_this<StagedCall> {
 public:
  explicit StagedCall(Exchange exchange) : exchange_(std::move(exchange)), staging_(exchange_) {}
  ~StagedCall() override {
    if (is_persistent_) RISER_MPI_LIBRARY(MPI_Request_free)(&librarys_);
  }

  int make(const Arguments& arguments, const PassOn& pass_on, const ErrorComm& error_comm) {
    if (arguments.form != Form::persistent) staging_.fetch();
    const int result =
        pass_on(exchange_.send.first.address, exchange_.receive.first.address, &librarys_);
    if (result != MPI_SUCCESS) return result;
    if (arguments.form == Form::blocking) {
      staging_.deliver();
      return result;
    }
    is_persistent_ = arguments.form == Form::persistent;
    held_.emplace(exchange_);
    programs_.emplace(arguments, error_comm).make_pending();
    if (is_persistent_) {
      add_persistent_request(*arguments.request, [self = shared_from_this()] { self->start(); });
    } else {
      leave_open(shared_from_this());
    }
    return result;
  }

  Progress advance(bool may_call_mpi) override {
    bool has_ended = false;
    const auto test = [&] {
      has_ended = may_call_mpi && test_in_hook(&librarys_);
      if (has_ended) staging_.deliver();
    };
    if (!attempt(test)) return {true, false};
    if (has_ended) programs_.value().complete(nullptr);
    return {has_ended, !has_ended};
  }

 private:
  void start() {
    attempt([&] {
      staging_.fetch();
      check(RISER_MPI_LIBRARY(MPI_Start)(&librarys_));
      leave_open(shared_from_this());
    });
  }

  /// A step that fails completes the program's request.
  bool attempt(const auto& step) try {
    step();
    return true;
  } catch (const std::exception&) {
    const Error error = current_error();
    programs_.value().complete(&error);
    return false;
  }

  Exchange exchange_;
  HostStaging staging_;
  MPI_Request librarys_ = MPI_REQUEST_NULL;
  bool is_persistent_ = false;
  std::optional<HeldHandles> held_;
  std::optional<Request> programs_;
};

}  // namespace

int pass_on_staged(const Arguments& arguments, Exchange exchange, const PassOn& pass_on,
                   const ErrorComm& error_comm) {
  if (arguments.form != Form::blocking && !covers(own_request_support(), arguments)) {
    fail(ErrorCode::invalid_usage,
         "a buffer is on a card, and this MPI gives Riser no way to copy it when such a call has "
         "ended. If your MPI takes such buffers itself, set RISER_DEVICE=host");
  }
  return std::make_shared<StagedCall>(std::move(exchange))->make(arguments, pass_on, error_comm);
}

}  // namespace riser::mpi
