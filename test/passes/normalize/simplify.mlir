// RUN: %alone %s --simplify | FileCheck %s

// CHECK-LABEL: @folds_as_python_does
// CHECK-DAG: %[[MINUS_ONE:.*]] = arith.constant -1
// CHECK-DAG: %[[ONE:.*]] = arith.constant 1
// CHECK-DAG: %[[ZERO:.*]] = arith.constant 0
// CHECK: "test.use"(%[[MINUS_ONE]], %[[ZERO]], %[[ZERO]], %[[ONE]])
tile.kernel @folds_as_python_does {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %minus_two = arith.constant -2 : i64
  tile.grid (%p) in (%one) {
    %floor = tile.floordiv %one, %minus_two : i64
    %by_zero = tile.floordiv %one, %zero : i64
    %shifted_out = tile.shl %one, %minus_two : i64
    %power = tile.next_pow2 %minus_two : i64
    "test.use"(%floor, %by_zero, %shifted_out, %power) : (i64, i64, i64, i64) -> ()
  }
}

// CHECK-LABEL: @merges_shape_ops
// CHECK: %[[X:.*]] = sched.undefined
// CHECK-NEXT: "test.use"(%[[X]])
tile.kernel @merges_shape_ops {
  %x = sched.undefined : tensor<2x4xf32>
  %a = tile.permute %x [1, 0] : tensor<2x4xf32> to tensor<4x2xf32>
  %b = tile.permute %a [1, 0] : tensor<4x2xf32> to tensor<2x4xf32>
  %c = tile.reshape %b : tensor<2x4xf32> to tensor<8xf32>
  %d = tile.reshape %c : tensor<8xf32> to tensor<2x4xf32>
  "test.use"(%d) : (tensor<2x4xf32>) -> ()
}

!t = tensor<8xf32>
!i = tensor<8xi64>
!m = tensor<8xi1>

// CHECK-LABEL: @masks_are_true_where_data_is_kept
// CHECK: %[[X:.*]] = sched.undefined
// CHECK: %[[SEEN:.*]] = arith.cmpi sle
// CHECK: arith.select %[[SEEN]], %[[X]],
tile.kernel @masks_are_true_where_data_is_kept {
  %x = sched.undefined : !t
  %n, %m = "test.make"() : () -> (!i, !i)
  %lowest = arith.constant 0xFF800000 : f32
  %nothing = tile.broadcast %lowest [] : f32 to !t
  %hidden = arith.cmpi sgt, %n, %m : !i
  %s = arith.select %hidden, %nothing, %x : !m, !t
  "test.use"(%s) : (!t) -> ()
}

// A comparison of floats keeps its negation, because of NaN.
// CHECK-LABEL: @negations_go
// CHECK-DAG: arith.cmpi sle
// CHECK-DAG: arith.cmpi ne
// CHECK: arith.andi
// CHECK-NEXT: arith.cmpf ogt
// CHECK-NEXT: arith.xori
tile.kernel @negations_go {
  %n, %m, %x, %y = "test.make"() : () -> (!i, !i, !t, !t)
  %true = arith.constant true
  %all = tile.broadcast %true [] : i1 to !m
  %later = arith.cmpi sgt, %n, %m : !i
  %same = arith.cmpi eq, %n, %m : !i
  %either = arith.ori %later, %same : !m
  %neither = arith.xori %either, %all : !m
  %greater = arith.cmpf ogt, %x, %y : !t
  %not_greater = arith.xori %greater, %all : !m
  "test.use"(%neither, %not_greater) : (!m, !m) -> ()
}

// CHECK-LABEL: @uniform_tiles_are_scalars
// CHECK: %[[SUM:.*]] = arith.addi {{.*}} : i64
// CHECK-NEXT: tile.broadcast %[[SUM]] []
tile.kernel @uniform_tiles_are_scalars {
  %a, %b = "test.make"() : () -> (i64, i64)
  %x = tile.broadcast %a [] : i64 to !i
  %y = tile.broadcast %b [] : i64 to !i
  %sum = arith.addi %x, %y : !i
  "test.use"(%sum) : (!i) -> ()
}

// The exponential takes the masked scores too, and its zeros are put in once.
// CHECK-LABEL: @a_masked_tile_is_not_kept_twice
// CHECK: %[[BOTH:.*]] = arith.andi
// CHECK-NEXT: %[[S:.*]] = arith.select %[[BOTH]]
// CHECK-NEXT: %[[P:.*]] = tile.exp2 %[[S]]
// CHECK: %[[KEPT:.*]] = arith.select %{{.*}}, %[[P]]
// CHECK-NEXT: tile.cast %[[KEPT]]
// CHECK-NEXT: test.use
tile.kernel @a_masked_tile_is_not_kept_twice {
  %x, %seen, %valid, %low = "test.make"() : () -> (!t, !m, !m, f32)
  %zero = arith.constant 0.0 : f32
  %narrow_zero = arith.constant 0.0 : f16
  %lows = tile.broadcast %low [] : f32 to !t
  %zeros = tile.broadcast %zero [] : f32 to !t
  %narrow_zeros = tile.broadcast %narrow_zero [] : f16 to tensor<8xf16>
  %s = arith.select %seen, %x, %lows : !m, !t
  %for_max = arith.select %valid, %s, %lows : !m, !t
  %p = tile.exp2 %s : !t
  %for_sum = arith.select %valid, %p, %zeros : !m, !t
  %narrow = tile.cast %p : !t to tensor<8xf16>
  %for_dot = arith.select %valid, %narrow, %narrow_zeros : !m, tensor<8xf16>
  "test.use"(%for_max, %for_sum, %for_dot) : (!t, !t, tensor<8xf16>) -> ()
}

// CHECK-LABEL: @a_pick_leaves_its_loop
// CHECK: tile.reduce
// CHECK: scf.for
// CHECK-NEXT: test.use
tile.kernel @a_pick_leaves_its_loop {
  %x, %a, %b, %c = "test.make"() : () -> (!t, i64, i64, i64)
  scf.for %i = %a to %b step %c : i64 {
    %top = tile.reduce max %x axis 0 : !t to f32
    "test.use"(%top) : (f32) -> ()
  }
}
