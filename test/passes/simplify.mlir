// RUN: kiln-opt %s --simplify | FileCheck %s

// CHECK-LABEL: @folds_as_python_does
// CHECK-DAG: %[[MINUS_ONE:.*]] = arith.constant -1
// CHECK-DAG: %[[ONE:.*]] = arith.constant 1
// CHECK-DAG: %[[ZERO:.*]] = arith.constant 0
// CHECK: tile.print {{.*}} %[[MINUS_ONE]], %[[ZERO]], %[[ZERO]], %[[ONE]] :
tile.kernel @folds_as_python_does {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %minus_two = arith.constant -2 : i64
  tile.grid (%p) in (%one) {
    %floor = tile.floordiv %one, %minus_two : i64
    %by_zero = tile.floordiv %one, %zero : i64
    %shifted_out = tile.shl %one, %minus_two : i64
    %power = tile.next_pow2 %minus_two : i64
    tile.print ["", "", "", "", ""] [false, false, false, false] %floor, %by_zero, %shifted_out, %power : i64, i64, i64, i64
  }
}

// CHECK-LABEL: @merges_shape_ops
// CHECK: %[[X:.*]] = sched.undefined
// CHECK-NEXT: tile.print {{.*}} %[[X]] :
tile.kernel @merges_shape_ops {
  %x = sched.undefined : tensor<2x4xf32>
  %a = tile.permute %x [1, 0] : tensor<2x4xf32> to tensor<4x2xf32>
  %b = tile.permute %a [1, 0] : tensor<4x2xf32> to tensor<2x4xf32>
  %c = tile.reshape %b : tensor<2x4xf32> to tensor<8xf32>
  %d = tile.reshape %c : tensor<8xf32> to tensor<2x4xf32>
  tile.print ["", ""] [false] %d : tensor<2x4xf32>
}

!t = tensor<4x4xf32>

// CHECK-LABEL: @fuses_a_dot_with_its_sum
// CHECK: %[[SUM:.*]] = tile.dot %[[X:.*]], %[[X]] plus(%[[X]]
// CHECK-NEXT: tile.print {{.*}} %[[SUM]] :
tile.kernel @fuses_a_dot_with_its_sum {
  %x = sched.undefined : !t
  %product = tile.dot %x, %x : !t, !t to !t
  %sum = arith.addf %product, %x : !t
  tile.print ["", ""] [false] %sum : !t
}

// CHECK-LABEL: @keeps_a_dot_that_is_used_twice
// CHECK-NOT: plus
// CHECK: arith.addf
tile.kernel @keeps_a_dot_that_is_used_twice {
  %x = sched.undefined : !t
  %product = tile.dot %x, %x : !t, !t to !t
  %sum = arith.addf %x, %product : !t
  tile.print ["", "", ""] [false, false] %sum, %product : !t, !t
}
