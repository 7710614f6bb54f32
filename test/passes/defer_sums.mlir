// RUN: kiln-opt %s --defer-sums | FileCheck %s

!terms = tensor<8x16xf32, #layout.registers<register = [4 on 1 by 4], lane = [4 on 1 by 1, 8 on 0 by 1], warp = []>>
!sums = tensor<8xf32, #layout.registers<register = [], lane = [4, 8 on 0 by 1], warp = []>>

// Each of the four lanes of a row keeps a part of its own until the loop is over.
// CHECK-LABEL: @scaled
// CHECK: %[[PARTS:.*]] = scf.for {{.*}} -> (tensor<8x4xf32
// CHECK-NOT: tile.reduce
// CHECK: sched.fold per_thread add
// CHECK: scf.yield
// CHECK: tile.reduce add %[[PARTS]] axis 1
tile.kernel @scaled {
  %n = tile.size "N"
  %x = sched.undefined : !terms
  %decay = sched.undefined : !sums
  %last = scf.for %i = %n to %n step %n iter_args(%total = %decay) -> (!sums) : i64 {
    %term = tile.reduce add %x axis 1 : !terms to !sums
    %old = arith.mulf %total, %decay : !sums
    %new = arith.addf %old, %term : !sums
    scf.yield %new : !sums
  }
}

// CHECK-LABEL: @looked_at
// CHECK-NOT: sched.fold
tile.kernel @looked_at {
  %n = tile.size "N"
  %x = sched.undefined : !terms
  %first = sched.undefined : !sums
  %last = scf.for %i = %n to %n step %n iter_args(%total = %first) -> (!sums) : i64 {
    %term = tile.reduce add %x axis 1 : !terms to !sums
    %new = arith.addf %total, %term : !sums
    tile.print ["", ""] [false] %new : !sums
    scf.yield %new : !sums
  }
}
