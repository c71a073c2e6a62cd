#pragma once

#include <memory>

#include "api/mpi/held_handles.hpp"
#include "api/mpi/operation.hpp"
#include "api/mpi/requests.hpp"
#include "api/mpi/runner.hpp"
#include "api/mpi/stage_list.hpp"
#include "api/mpi/staging.hpp"

namespace riser::mpi {

/// A call that a host rank serves. Buffers on cards are copied before and after its stages.
class ServedCall : public Operation {
 public:
  explicit ServedCall(Exchange exchange) : exchange_(std::move(exchange)), staging_(exchange_) {}

  /// For a call that is to be started.
  void give_request(const Arguments& arguments, ErrorComm error_comm) {
    request_.emplace(arguments, std::move(error_comm));
    if (arguments.form == Form::persistent) held_.emplace(exchange_);
  }

  [[nodiscard]] const Exchange& exchange() const { return exchange_; }
  [[nodiscard]] Request& request() { return request_.value(); }

  /// Between runs. Stages that are not kept are made from the first buffers, so they cannot move.
  [[nodiscard]] bool can_move() const { return stages_.is_kept(); }
  void move_buffers(const Shifts& shifts) { stages_.move_buffers(shifts); }

  /// For a call that blocks.
  void run(Runner& runner, Peers& peers);

  Stage next_stage() final;
  void stay_open() final {
    if (!held_) held_.emplace(exchange_);
    request().make_pending();
  }
  void complete(const Error* error) final { request().complete(error); }

 protected:
  /// Adds the local work before the stage of this number, and its calls, unless there are none.
  virtual void plan(std::uint64_t number) = 0;

  /// Begins a stage of messages with a marker_call().
  void add_marker(ReduceOp op = ReduceOp::sum, Purpose purpose = Purpose::plain);
  /// These take their operation and purpose from the marker. `apart` is as for a StageList.
  void add_send(int peer, const Elements& elements, bool apart = false);
  void add_receive(int peer, const Elements& elements);

  Exchange exchange_;
  StageList stages_;

 private:
  Call message(Collective direction, int peer, const Elements& elements);

  HostStaging staging_;
  // Of the last marker.
  ReduceOp op_ = ReduceOp::sum;
  Purpose purpose_ = Purpose::plain;
  // Of the last message, since the next is often alike.
  MPI_Datatype last_type_ = MPI_DATATYPE_NULL;
  MPI_Count last_count_ = 0;
  Content last_content_ = Content::any;
  std::optional<HeldHandles> held_;  ///< If it outlasts the call that made it.
  std::optional<Request> request_;
};

}  // namespace riser::mpi
