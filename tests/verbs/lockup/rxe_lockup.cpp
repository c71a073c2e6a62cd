// Locks up the kernel of the guest that scripts/rxe-vm boots, with nothing but libibverbs.
// docs/network.md#testing-verbs-without-an-adapter gives the cause and the command.
//
// usage: rxe-lockup WRITES ROUNDS
// Each round makes a queue pair on rxe0, and posts that many writes of one 4 KiB packet.
#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string>

namespace {

constexpr int kIpv4Gid = 1;
constexpr std::uint32_t kDepth = 16;

void require(bool done, const char* action) {
  if (!done) throw std::runtime_error(std::string("cannot ") + action);
}

ibv_context* open_rxe0() {
  for (ibv_device** each = ibv_get_device_list(nullptr); each != nullptr && *each != nullptr;
       ++each) {
    if (std::string((*each)->name) == "rxe0") return ibv_open_device(*each);
  }
  return nullptr;
}

/// Aimed at the other end of the link, where nothing has to answer.
ibv_qp* connect(ibv_pd* domain, ibv_cq* completions) {
  ibv_qp_init_attr wanted{};
  wanted.send_cq = wanted.recv_cq = completions;
  wanted.qp_type = IBV_QPT_RC;
  wanted.cap = {kDepth, 1, 1, 1, 0};
  ibv_qp* pair = ibv_create_qp(domain, &wanted);
  require(pair != nullptr, "make a queue pair");

  ibv_qp_attr all{};
  all.port_num = all.ah_attr.port_num = 1;
  all.path_mtu = IBV_MTU_4096;
  all.dest_qp_num = 0xffff;
  all.ah_attr.is_global = 1;
  all.ah_attr.grh.sgid_index = kIpv4Gid;
  all.ah_attr.grh.hop_limit = 1;
  all.ah_attr.grh.dgid = {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 192, 0, 2, 2}};
  const auto enter = [&](ibv_qp_state state, int mask) {
    all.qp_state = state;
    require(ibv_modify_qp(pair, &all, IBV_QP_STATE | mask) == 0, "connect the queue pair");
  };
  enter(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  enter(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                         IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  enter(IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                         IBV_QP_MAX_QP_RD_ATOMIC);
  return pair;
}

void run(int writes, int rounds) {
  ibv_context* context = open_rxe0();
  require(context != nullptr, "open rxe0");
  ibv_pd* domain = ibv_alloc_pd(context);
  ibv_cq* completions = ibv_create_cq(context, 2 * kDepth, nullptr, nullptr, 0);
  require(domain != nullptr && completions != nullptr, "make a domain and a completion queue");
  static std::array<char, 4096> packet;
  const ibv_mr* memory =
      ibv_reg_mr(domain, packet.data(), packet.size(), unsigned{IBV_ACCESS_LOCAL_WRITE});
  require(memory != nullptr, "register memory");

  ibv_sge piece{reinterpret_cast<std::uintptr_t>(packet.data()), packet.size(), memory->lkey};
  ibv_send_wr write{};
  write.opcode = IBV_WR_RDMA_WRITE;
  write.sg_list = &piece;
  write.num_sge = 1;
  for (int round = 0; round < rounds; ++round) {
    ibv_qp* pair = connect(domain, completions);
    ibv_send_wr* refused = nullptr;
    for (int i = 0; i < writes; ++i) require(ibv_post_send(pair, &write, &refused) == 0, "post");
    require(ibv_destroy_qp(pair) == 0, "destroy the queue pair");
  }
}

}  // namespace

// After a local drop, rxe_requester schedules its own tasklet. Each time that finds the task busy,
// rxe_do_task in the system call goes round again, without limit. Two posts in a row suffice; one
// needs an interrupt at the wrong moment.
int main(int argc, char** argv) try {
  require(secure_getenv("RXE_VM") != nullptr, "run outside scripts/rxe-vm");
  require(argc == 3, "run without WRITES and ROUNDS");
  run(std::stoi(argv[1]), std::stoi(argv[2]));
  std::puts("every post returned");
  return EXIT_SUCCESS;
} catch (const std::exception& error) {
  std::printf("rxe-lockup: %s\n", error.what());
  return EXIT_FAILURE;
}
