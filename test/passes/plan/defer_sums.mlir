// RUN: %alone %s --defer-sums | FileCheck %s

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
  %half = arith.constant 0.5 : f32
  %decay = tile.broadcast %half [] : f32 to !sums
  %last = scf.for %i = %n to %n step %n iter_args(%total = %decay) -> (!sums) : i64 {
    %term = tile.reduce add %x axis 1 : !terms to !sums
    %old = arith.mulf %total, %decay : !sums
    %new = arith.addf %old, %term : !sums
    scf.yield %new : !sums
  }
}

// A running maximum only grows, so the factor of an online softmax is at most 1.
// CHECK-LABEL: @softmax
// CHECK: sched.fold per_thread add
tile.kernel @softmax {
  %n = tile.size "N"
  %x = sched.undefined : !terms
  %any = sched.undefined : !sums
  %last:2 = scf.for %i = %n to %n step %n iter_args(%total = %any, %top = %any) -> (!sums, !sums) : i64 {
    %higher = arith.maximumf %top, %any : !sums
    %drop = arith.subf %top, %higher : !sums
    %decay = tile.exp2 %drop : !sums
    %term = tile.reduce add %x axis 1 : !terms to !sums
    %old = arith.mulf %total, %decay : !sums
    %new = arith.addf %old, %term : !sums
    scf.yield %new, %higher : !sums, !sums
  }
}

// CHECK-LABEL: @growing
// CHECK-NOT: sched.fold
tile.kernel @growing {
  %n = tile.size "N"
  %x = sched.undefined : !terms
  %any = sched.undefined : !sums
  %last = scf.for %i = %n to %n step %n iter_args(%total = %any) -> (!sums) : i64 {
    %term = tile.reduce add %x axis 1 : !terms to !sums
    %old = arith.mulf %total, %any : !sums
    // expected-remark @+1 {{no single exchange for this running sum: its factor is not known to be at most 1}}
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
    // expected-remark @+1 {{the loop also uses the sum, or its term}}
    %new = arith.addf %total, %term : !sums
    "test.use"(%new) : (!sums) -> ()
    scf.yield %new : !sums
  }
}

// CHECK-LABEL: @nested
// CHECK: %[[PARTS:.*]] = scf.for
// CHECK: scf.for
// CHECK-NOT: tile.reduce
// CHECK: tile.reduce add %[[PARTS]]
tile.kernel @nested {
  %n = tile.size "N"
  %x = sched.undefined : !terms
  %first = sched.undefined : !sums
  %last = scf.for %i = %n to %n step %n iter_args(%outer = %first) -> (!sums) : i64 {
    %row = scf.for %j = %n to %n step %n iter_args(%inner = %outer) -> (!sums) : i64 {
      %term = tile.reduce add %x axis 1 : !terms to !sums
      %new = arith.addf %inner, %term : !sums
      scf.yield %new : !sums
    }
    scf.yield %row : !sums
  }
}

// CHECK-LABEL: @maximum
// CHECK: %[[TOPS:.*]] = scf.for {{.*}} -> (tensor<8x4xf32
// CHECK: sched.fold per_thread max
// CHECK: tile.reduce max %[[TOPS]] axis 1
tile.kernel @maximum {
  %n = tile.size "N"
  %x = sched.undefined : !terms
  %any = sched.undefined : !sums
  %last = scf.for %i = %n to %n step %n iter_args(%top = %any) -> (!sums) : i64 {
    %term = tile.reduce max %x axis 1 : !terms to !sums
    %new = arith.maximumf %top, %term : !sums
    scf.yield %new : !sums
  }
}

// CHECK-LABEL: @greatest_sum
// CHECK-NOT: sched.fold
tile.kernel @greatest_sum {
  %n = tile.size "N"
  %x = sched.undefined : !terms
  %any = sched.undefined : !sums
  %last = scf.for %i = %n to %n step %n iter_args(%top = %any) -> (!sums) : i64 {
    %term = tile.reduce add %x axis 1 : !terms to !sums
    %new = arith.maximumf %top, %term : !sums
    scf.yield %new : !sums
  }
}
