include "dialect/sched/sched.td"
include "dialect/tile/enums.td"

class Sched_Op<string mnemonic, list<Trait> traits = []> : Op<Sched_Dialect, mnemonic, traits>;

include "dialect/sched/launch_ops.td"
include "dialect/sched/shared_ops.td"
include "dialect/sched/async_ops.td"
include "dialect/sched/math_ops.td"
