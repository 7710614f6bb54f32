// RUN: %alone %s --pipeline-loads='in-flight=1024 deepest=8' | FileCheck %s

#line = #tile.facts<unit_axis = 0, aligned = true, whole_vectors = true, small = true>
!t = tensor<128xf32, #layout.registers<register = [4 on 0 by 1], lane = [32 on 0 by 4], warp = []>>
!large = tensor<8192xf32, #layout.registers<register = [4 on 0 by 1, 64 on 0 by 128], lane = [32 on 0 by 4], warp = []>>

// Two loads of 512 bytes are in flight, each issued again once its registers are free. A loop of
// single iterations takes what is left over.
// CHECK-LABEL: @streams
// CHECK: scf.if
// CHECK: %[[A:.*]] = tile.load
// CHECK: %[[B:.*]] = tile.load
// CHECK: scf.for {{.*}} iter_args(%[[X:.*]] = %[[A]], %[[Y:.*]] = %[[B]])
// CHECK: "test.use"(%[[X]])
// CHECK: %[[C:.*]] = tile.load {{.*}} mask(
// CHECK: "test.use"(%[[Y]])
// CHECK: %[[D:.*]] = tile.load {{.*}} mask(
// CHECK: scf.yield %[[C]], %[[D]]
// CHECK: scf.for
tile.kernel @streams {
  %n = tile.size "N"
  %c0 = arith.constant 0 : i64
  %c128 = arith.constant 128 : i64
  %x = tile.tensor in "x"[%n] facts #line : <1, f32>
  sched.launch %n cluster %n warps 1 attributes {shared_bytes = 0} {
    scf.for %j = %c0 to %n step %c128 : i64 {
      %t = tile.load %x[span 0 from %j to %n] : <1, f32> -> !t
      "test.use"(%t) : (!t) -> ()
    }
  }
}

// An update in place may run ahead, as far as its hint says.
// CHECK-LABEL: @in_place
// CHECK-COUNT-3: tile.load
// CHECK-NEXT: scf.for
tile.kernel @in_place {
  %n = tile.size "N"
  %c0 = arith.constant 0 : i64
  %c128 = arith.constant 128 : i64
  %x = tile.tensor inout "x"[%n] facts #line : <1, f32>
  sched.launch %n cluster %n warps 1 attributes {shared_bytes = 0} {
    scf.for %j = %c0 to %n step %c128 : i64 {
      %t = tile.load %x[span 0 from %j to %n] {stages = 3} : <1, f32> -> !t
      tile.store %t, %x[span 0 from %j to %n] : !t -> <1, f32>
    }
  }
}

// CHECK-LABEL: @not_ahead
// CHECK-NOT: scf.if
tile.kernel @not_ahead {
  %n = tile.size "N"
  %c0 = arith.constant 0 : i64
  %c64 = arith.constant 64 : i64
  %x = tile.tensor inout "x"[%n] facts #line : <1, f32>
  %next = tile.tensor in "next"[%n] facts #line : <1, i64>
  sched.launch %n cluster %n warps 1 attributes {shared_bytes = 0} {
    scf.for %j = %c0 to %n step %c64 : i64 {
      // expected-remark @+1 {{no loads ahead of their iteration: the loop may write what it reads}}
      %t = tile.load %x[span 0 from %j to %n] : <1, f32> -> !t
      tile.store %t, %x[span 0 from %j to %n] : !t -> <1, f32>
    }
    %last = scf.for %j = %c0 to %n step %c64 iter_args(%at = %c0) -> (i64) : i64 {
      // expected-remark @+1 {{its position depends on the iteration before}}
      %link = tile.load %next[%at] : <1, i64> -> i64
      scf.yield %link : i64
    }
    scf.for %j = %c0 to %n step %c64 : i64 {
      %at = "test.make"() : () -> i64
      // expected-remark @+1 {{its position is not a matter of arithmetic alone}}
      %link = tile.load %next[%at] : <1, i64> -> i64
    }
    scf.for %j = %c0 to %n step %c64 : i64 {
      // expected-remark @+1 {{there are no registers to spare for it}}
      %t = tile.load %x[span 0 from %j to %n] : <1, f32> -> !large
      "test.use"(%t) : (!large) -> ()
    }
  }
}

// CHECK-LABEL: @hint_cut_short
tile.kernel @hint_cut_short {
  %n = tile.size "N"
  %any = tile.scalar "any" : i64
  %c128 = arith.constant 128 : i64
  %x = tile.tensor in "x"[%n] facts #line : <1, f32>
  sched.launch %n cluster %n warps 1 attributes {shared_bytes = 0} {
    // expected-remark @+1 {{ahead, not 100: the registers hold no more}}
    scf.for %j = %c128 to %n step %c128 : i64 {
      %t = tile.load %x[span 0 from %j to %n] {stages = 100} : <1, f32> -> !t
      "test.use"(%t) : (!t) -> ()
    }
    // expected-remark @+1 {{loads into registers run 1 ahead, not 4: only a loop with no dots and with bounds of moderate size}}
    scf.for %j = %c128 to %any step %c128 : i64 {
      %t = tile.load %x[span 0 from %j to %n] {stages = 4} : <1, f32> -> !t
      "test.use"(%t) : (!t) -> ()
    }
  }
}

// Two such tiles just fit beside 16 warps, and ptxas is to take no more.
// CHECK-LABEL: @crowded
// CHECK: sched.launch {{.*}}resident = 16
!wide = tensor<1536xf32, #layout.registers<register = [4 on 0 by 1, 12 on 0 by 128], lane = [32 on 0 by 4], warp = []>>
tile.kernel @crowded {
  %n = tile.size "N"
  %c0 = arith.constant 0 : i64
  %step = arith.constant 1536 : i64
  %x = tile.tensor in "x"[%n] facts #line : <1, f32>
  sched.launch %n cluster %n warps 1 attributes {shared_bytes = 0} {
    scf.for %j = %c0 to %n step %step : i64 {
      %t = tile.load %x[span 0 from %j to %n] {stages = 1} : <1, f32> -> !wide
      "test.use"(%t) : (!wide) -> ()
    }
  }
}
