// RUN: kiln build %s | FileCheck %s

// A launch that waits for the one ahead takes all earlier ones to have ended too. So even a launch
// that touches no memory has to wait.
// CHECK: .entry
// CHECK: griddepcontrol.wait
// CHECK: .entry
// CHECK: griddepcontrol.wait
// CHECK-NOT: griddepcontrol.wait
tile.kernel @idle attributes {sched.card = "sm_90a"} {
  %one = arith.constant 1 : i64
  sched.launch %one cluster %one warps 1 attributes {overlap} {
    %block = sched.block_index
  }
  sched.launch %one cluster %one warps 2 attributes {overlap} {
    sched.role warps 2 {
      %block = sched.block_index
    }
  }
}
