// RUN: %alone %s --configure-warps | FileCheck %s --check-prefixes=CHECK,HOPPER
// RUN: sed s/sm_90a/sm_80/ %s | %alone --configure-warps | FileCheck %s --check-prefixes=CHECK,AMPERE

tile.kernel @k attributes {sched.card = "sm_90a"} {
  %n = tile.size "N"
  // CHECK: warps = 1
  tile.grid (%p) in (%n) {
    %t = tile.iota : tensor<100xi64>
  }
  // CHECK: warps = 16
  tile.grid (%p) in (%n) {
    %t = tile.iota : tensor<16384xi64>
  }
  // A hint is kept, unless a thread would hold more than 512 elements.
  // CHECK: warps = 3
  tile.grid (%p) in (%n) attributes {warps = 3} {
    %t = tile.iota : tensor<16384xi64>
  }
  // CHECK: warps = 4
  // expected-remark @+1 {{4 warps, not 1: a thread holds at most 512 elements of a tile}}
  tile.grid (%p) in (%n) attributes {warps = 1} {
    %t = tile.iota : tensor<65536xi64>
  }
  // Three blocks of 64 rows suit three warpgroups.
  // HOPPER: warps = 12
  // AMPERE: warps = 8
  tile.grid (%p) in (%n) {
    %a = sched.undefined : tensor<192x64xf16>
    %b = sched.undefined : tensor<64x128xf16>
    %c = tile.dot %a, %b : tensor<192x64xf16>, tensor<64x128xf16> to tensor<192x128xf32>
  }
}
