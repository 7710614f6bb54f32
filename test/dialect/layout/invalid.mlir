// Each diagnostic of the layout dialect.
// RUN: kiln-opt %s --split-input-file --verify-diagnostics -o /dev/null

// expected-error @+1 {{a digit cannot have size 0}}
%t = sched.undefined : tensor<32xf32, #layout.registers<register = [0 on 0 by 1], lane = [32 on 0 by 1], warp = []>>

// -----

// expected-error @+1 {{a digit cannot have size 65536}}
%t = sched.undefined : tensor<32xf32, #layout.registers<register = [65536 on 0 by 32, 65536], lane = [32 on 0 by 1], warp = []>>

// -----

// expected-error @+1 {{a layout needs 32 lanes, but has 16}}
%t = sched.undefined : tensor<16xf32, #layout.registers<register = [], lane = [16 on 0 by 1], warp = []>>

// -----

// expected-error @+1 {{a digit is on axis 1 of 1}}
%t = sched.undefined : tensor<32xf32, #layout.registers<register = [2 on 1 by 1], lane = [32 on 0 by 1], warp = []>>

// -----

// expected-error @+1 {{the next digit of axis 0 needs stride 32, but has 64}}
%t = sched.undefined : tensor<64xf32, #layout.registers<register = [2 on 0 by 64], lane = [32 on 0 by 1], warp = []>>

// -----

// expected-error @+1 {{the digits of axis 0 cover 32 of 33 elements}}
%t = sched.undefined : tensor<33xf32, #layout.registers<register = [], lane = [32 on 0 by 1], warp = []>>
