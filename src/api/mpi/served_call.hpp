#pragma once

#include <memory>

#include "api/mpi/operation.hpp"
#include "api/mpi/packing.hpp"
#include "api/mpi/requests.hpp"
#include "api/mpi/staging.hpp"

namespace riser::mpi {

/// A call that a host rank serves. Buffers on cards are copied before and after its stages.
class ServedCall : public Operation {
 public:
  explicit ServedCall(Exchange exchange) : exchange_(std::move(exchange)), staging_(exchange_) {}

  /// For a call that is to be left open.
  void give_request(const Arguments& arguments, std::weak_ptr<void> comm_is_alive) {
    request_.emplace(arguments, exchange_, std::move(comm_is_alive));
  }

  void next_stage(Stage& stage) final;
  void complete(const Error* error) final { request_.value().complete(error); }

 protected:
  /// Does the local work before the stage of this number, and fills it in, unless there is none.
  virtual void plan(std::uint64_t number, Stage& stage) = 0;

  /// Begins a stage of messages. It takes a number among the collectives too, so that ranks which
  /// disagree on the function find out.
  void add_marker(Stage& stage, ReduceOp op = ReduceOp::sum,
                  Purpose purpose = Purpose::plain) const;
  /// These take their operation and purpose from the marker. `apart` is as for a Packer.
  void add_send(Stage& stage, int peer, const Elements& elements, bool apart = false);
  void add_receive(Stage& stage, int peer, const Elements& elements);

  Exchange exchange_;
  Packer packer_;

 private:
  Call& add_message(Stage& stage, Collective direction, int peer, const Elements& elements);

  HostStaging staging_;
  std::uint64_t next_number_ = 0;
  // Of the last message, since the next is often alike.
  MPI_Datatype last_type_ = MPI_DATATYPE_NULL;
  MPI_Count last_count_ = 0;
  Content last_content_ = Content::any;
  std::optional<Request> request_;
};

}  // namespace riser::mpi
