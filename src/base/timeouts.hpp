// Every fixed time limit of the control plane, in seconds. Waits for a live rank have none but
// RISER_TIMEOUT. How often the data path polls is tuned beside its code.
#pragma once

#include <algorithm>

namespace riser::timeouts {

// Sockets

/// How often watchdogs look at the status table, and waits call their abort check.
inline constexpr double kTick = 0.05;
/// How long a put may lie in an idle rank's mailbox before its thread looks.
inline constexpr double kLongestDeliveryPause = 0.001;
/// For a card to finish a chunk of a put, once its target is withdrawn.
inline constexpr double kDelivery = 2;
/// For any of a peer's addresses to answer.
inline constexpr double kConnect = 8;
/// Each address is tried alone for so long, before the next joins in.
inline constexpr double kHeadStart = 0.1;
/// An address that has taken the connection is most likely the right one, and only busy.
inline constexpr double kHeadStartOnceConnected = 0.5;
/// All addresses are under way within this time, however many they are.
inline constexpr double kAllHeadStarts = 3;
/// For a TCP client to show that it holds a secret. A real one that is dropped connects again.
inline constexpr double kHello = 10;
/// For a client on this node, or one that has shown a secret, to name a service.
inline constexpr double kFirstFrame = 60;
/// The same, for a process without descriptors, whose event loop waits meanwhile.
inline constexpr double kFirstFrameWithoutDescriptors = 1;
/// A socket on which not even a probe has arrived for so long has lost its node or its link.
inline constexpr double kSilence = 6.5;
/// For the kernel to take a descriptor, while the user has too many on their way.
inline constexpr double kDescriptorInFlight = 20;
/// For the last bytes of a socket that is no longer used to arrive,
inline constexpr double kLinger = 2;
/// and the same if a caller waits.
inline constexpr double kClose = 0.3;
/// After a rank has failed to connect to a peer's proxy, for that to connect to it.
inline constexpr double kConnectBack = 0.5;
/// For a link whose speed is to be measured to answer, and for the measurement.
inline constexpr double kSpeedTestConnect = 1;
inline constexpr double kSpeedTest = 0.05;

// Joining

/// A caller that has failed should not wait long to say so.
inline constexpr double kJoinError = 1;
/// For a start that is aborted at once to reach the bootstrap root, which tells the rest.
inline constexpr double kAbortedConnect = 0.5;
/// For a caller that was refused to put its arguments right, while the other ranks wait.
inline constexpr double kSecondTry = 2;
/// A refused split that is older than this belongs to an earlier one.
inline constexpr double kRecentRefusal = 60;
/// How often ranks on other nodes are told who is still missing.
inline constexpr double kSendMissing = 0.25;
/// For the status table or the bootstrap root to say why a bootstrap connection has closed.
inline constexpr double kHangUpExplanation = 5;
/// All of the MPI shim's ranks are known to have come, so only a stuck start takes this long.
inline constexpr double kMpiStart = 60;
/// For another job's calibration to end, so that this one can use its profile.
inline constexpr double kOtherCalibration = 5;
/// For any wait of a calibration, all of whose ranks have come.
inline constexpr double kCalibrationWait = 20;
/// The same for copy engines, which a job can do without.
inline constexpr double kCopyCalibrationWait = 2;
/// A program may abort a broken PyTorch group in order to go on with a new one.
inline constexpr double kAbortGrace = 1;

// Watching

/// A rank whose heartbeat is older may be writing a core dump.
inline constexpr double kQuiet = 0.3;
/// One whose heartbeat is older than this is frozen.
inline constexpr double kFrozen = 1;
/// For a dying process to show its exit status,
inline constexpr double kExitStatus = 0.3;
/// and for a watchdog to pass that on.
inline constexpr double kExitStatusPosted = 1.5;
/// For the status table to explain a broken link or a failed child,
inline constexpr double kExplanation = 1;
/// and the same if a caller waits.
inline constexpr double kExplanationWait = 0.6;
/// A node that has vanished may have ended well, by _exit(). Calls get this long to end on what it
/// has sent.
inline constexpr double kLastMessages = 1;
/// For a watchdog's lock. The event loop then goes on to the next.
inline constexpr double kBusyWatchdog = 0.01;
/// A call that is younger may only be on its way.
inline constexpr double kStalled = 1;
/// Updates from other ranks come late, so a proof of deadlock must hold for longer than any takes.
inline constexpr double kProof = 3;
/// Outlasts an outage of the network, which holds up calls that need no other rank.
inline constexpr double kDeadlock = 8;
/// For room in a full pipe. A warning is dropped after that, since its thread must go on.
inline constexpr double kWarning = 0.25;
inline constexpr double kFirstWarning = 60;

/// How long a wait goes unmentioned.
constexpr double first_warning(double timeout) {
  return timeout > 0 ? std::min(timeout / 4, kFirstWarning) : kFirstWarning;
}
/// After a warning, when the next is due.
constexpr double next_warning(double waited) { return 4 * waited; }

// The RAS network

/// How often the calls of other nodes' ranks are passed on: just under a tick.
inline constexpr double kRelay = 0.045;
/// How often a node sends its own ranks' calls, and all heartbeats.
inline constexpr double kSendAll = 0.24;
/// For a rank to answer, before the next one is tried as well.
inline constexpr double kRankHeadStart = 0.3;
inline constexpr double kReconnectPause = 0.5;
/// A node that has not answered for so long is down or cut off,
inline constexpr double kReconnect = 6;
/// unless an update from it has come by another path within this time.
inline constexpr double kSilentNode = 3;
/// For a final status that took another path to arrive.
inline constexpr double kFinalStatus = 0.25;
/// A connection that the ring no longer needs is kept so long.
inline constexpr double kUnwanted = 3;

// Leaving

/// A caller may end its process as soon as it has an error, so other nodes are told first.
inline constexpr double kSendFailure = 0.1;
/// For another node to acknowledge that this one's last rank has left,
inline constexpr double kGoodbye = 2;
/// and how much of that a caller waits.
inline constexpr double kLeaving = 0.4;
/// For clean-up that may block, before it goes on in the background.
inline constexpr double kCleanUp = 0.2;
/// At Python's exit, for PyTorch's operations that no peer needs, and then for their callbacks.
inline constexpr double kExitOperations = 1;
inline constexpr double kExitCallbacks = 10;
// The stages of a process's exit.
inline constexpr double kExitCleanUp = 1;
inline constexpr double kExitDrain = 5;
inline constexpr double kExitGoodbye = kGoodbye + 0.5;

}  // namespace riser::timeouts
