// RUN: %alone %s --count-loops | FileCheck %s

// CHECK-LABEL: @counted_while
// CHECK: %[[COUNT:.*]] = {{tile.ceildiv|arith.minui}}
// CHECK: scf.for %[[T:.*]] = %c0_i64 to %{{.*}} step %c1_i64
// CHECK: %[[AT:.*]] = arith.muli %[[T]], %c64_i64
// CHECK: "test.use"(%[[AT]])
// CHECK-NOT: scf.while
tile.kernel @counted_while {
  %n = tile.size "N"
  %c0 = arith.constant 0 : i64
  %c64 = arith.constant 64 : i64
  tile.grid (%p) in (%n) {
    %end = scf.while (%at = %c0) : (i64) -> i64 {
      %more = arith.cmpi slt, %at, %n : i64
      scf.condition(%more) %at : i64
    } do {
    ^bb0(%at: i64):
      "test.use"(%at) : (i64) -> ()
      %next = arith.addi %at, %c64 : i64
      scf.yield %next : i64
    }
  }
}

// A break is a code that the loop carries. The iteration that leaves has done its work, and counts.
// CHECK-LABEL: @break_at_the_bottom
// CHECK: %[[COUNT:.*]] = arith.addi %{{.*}}, %c1_i64
// CHECK: scf.for %{{.*}} = %c0_i64 to %[[COUNT]]
// CHECK-NOT: scf.while
tile.kernel @break_at_the_bottom {
  %n = tile.size "N"
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %on = arith.constant 0 : i32
  %out = arith.constant 2 : i32
  tile.grid (%p) in (%n) {
    %end = scf.while (%at = %c0, %code = %on) : (i64, i32) -> i64 {
      %more = arith.cmpi eq, %code, %on : i32
      scf.condition(%more) %at : i64
    } do {
    ^bb0(%at: i64):
      "test.use"(%at) : (i64) -> ()
      %done = arith.cmpi sge, %at, %p : i64
      %how = arith.select %done, %out, %on : i32
      %next = arith.addi %at, %c1 : i64
      scf.yield %next, %how : i64, i32
    }
  }
}

// CHECK-LABEL: @carried_indices
// CHECK: scf.for %{{[a-z0-9]+}} = %{{[a-z0-9_]+}} to %{{[0-9]+}} step %c1_i64 : i64 {
// CHECK: arith.addi {{.*}} : tensor<8xi64>
// CHECK-NEXT: test.use
tile.kernel @carried_indices {
  %n = tile.size "N"
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  tile.grid (%p) in (%n) {
    %first = tile.iota : tensor<8xi64>
    %step = tile.broadcast %p [] : i64 to tensor<8xi64>
    %last = scf.for %j = %c0 to %n step %c1 iter_args(%at = %first) -> (tensor<8xi64>) : i64 {
      "test.use"(%at) : (tensor<8xi64>) -> ()
      %next = arith.addi %at, %step : tensor<8xi64>
      scf.yield %next : tensor<8xi64>
    }
  }
}

// CHECK-LABEL: @not_counted
// CHECK-COUNT-3: scf.while
tile.kernel @not_counted {
  %n = tile.size "N"
  %x = tile.tensor in "x"[%n] : <1, f32>
  %limit = tile.scalar "limit" : i8
  %c1 = arith.constant 1 : i64
  %three = arith.constant 3 : i8
  %on = arith.constant 0 : i32
  tile.grid (%p) in (%n) {
    // expected-remark @+1 {{no overlap of iterations: its condition does not compare a counter with a fixed limit}}
    %doubled = scf.while (%at = %c1) : (i64) -> i64 {
      %more = arith.cmpi slt, %at, %n : i64
      scf.condition(%more) %at : i64
    } do {
    ^bb0(%at: i64):
      "test.use"(%at) : (i64) -> ()
      %tile = tile.load %x[span 0 from %c1 to %n] : <1, f32> -> tensor<64xf32>
      "test.use"(%tile) : (tensor<64xf32>) -> ()
      %next = arith.addi %at, %at : i64
      scf.yield %next : i64
    }
    // expected-remark @+1 {{no overlap of iterations: its counter may overflow}}
    %wrapped = scf.while (%at = %three) : (i8) -> i8 {
      %more = arith.cmpi slt, %at, %limit : i8
      scf.condition(%more) %at : i8
    } do {
    ^bb0(%at: i8):
      "test.use"(%at) : (i8) -> ()
      %tile = tile.load %x[span 0 from %c1 to %n] : <1, f32> -> tensor<64xf32>
      "test.use"(%tile) : (tensor<64xf32>) -> ()
      %next = arith.addi %at, %three : i8
      scf.yield %next : i8
    }
    // expected-remark @+1 {{no overlap of iterations: it can also be left by a return or a failed assert}}
    %left = scf.while (%code = %on) : (i32) -> i32 {
      %more = arith.cmpi eq, %code, %on : i32
      scf.condition(%more) %code : i32
    } do {
    ^bb0(%code: i32):
      %tile = tile.load %x[span 0 from %c1 to %n] : <1, f32> -> tensor<64xf32>
      "test.use"(%tile) : (tensor<64xf32>) -> ()
      %how = "test.make"() : () -> i32
      scf.yield %how : i32
    }
    "test.use"(%left) : (i32) -> ()
  }
}
