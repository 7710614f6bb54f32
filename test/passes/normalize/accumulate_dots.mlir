// RUN: %alone %s --accumulate-dots | FileCheck %s

!t = tensor<4x4xf32>

// CHECK-LABEL: @fuses_dots_with_their_sum
// CHECK: %[[IN:.*]]:3 = "test.make"
// CHECK: %[[FIRST:.*]] = tile.dot %[[IN]]#0, %[[IN]]#0 plus(%[[IN]]#2
// CHECK: %[[NEGATIVE:.*]] = arith.negf %[[IN]]#1
// CHECK: %[[SECOND:.*]] = tile.dot %[[NEGATIVE]], %[[IN]]#1 plus(%[[FIRST]]
// CHECK-NEXT: "test.use"(%[[SECOND]])
tile.kernel @fuses_dots_with_their_sum {
  %a, %b, %c = "test.make"() : () -> (!t, !t, !t)
  %first = tile.dot %a, %a : !t, !t to !t
  %second = tile.dot %b, %b : !t, !t to !t
  %sum = arith.addf %first, %c : !t
  %difference = arith.subf %sum, %second : !t
  "test.use"(%difference) : (!t) -> ()
}

// CHECK-LABEL: @keeps_a_dot_that_is_used_twice
// CHECK-NOT: plus
// CHECK: arith.addf
tile.kernel @keeps_a_dot_that_is_used_twice {
  %x = sched.undefined : !t
  %product = tile.dot %x, %x : !t, !t to !t
  %sum = arith.addf %x, %product : !t
  "test.use"(%sum, %product) : (!t, !t) -> ()
}

// An empty loop leaves the sum alone even if the factor is not finite.
// CHECK-LABEL: @a_factor_leaves_the_loop
// CHECK: %[[IN:.*]]:2 = "test.make"
// CHECK: %[[SUM:.*]] = scf.for {{.*}} iter_args(%[[ACC:.*]] = %
// CHECK: tile.dot {{.*}} plus(%[[ACC]]
// CHECK-NEXT: scf.yield
// CHECK: %[[FACTOR:.*]] = arith.select %{{.*}}, %[[IN]]#1,
// CHECK: %[[SCALED:.*]] = arith.mulf %[[SUM]], %[[FACTOR]]
// CHECK: arith.addf %[[IN]]#0, %[[SCALED]]
tile.kernel @a_factor_leaves_the_loop {
  %first, %factor = "test.make"() : () -> (!t, !t)
  %a, %b, %c = "test.make"() : () -> (i64, i64, i64)
  %last = scf.for %k = %a to %b step %c iter_args(%acc = %first) -> (!t) : i64 {
    %x = "test.make"() : () -> !t
    %product = tile.dot %x, %x : !t, !t to !t
    %term = arith.mulf %factor, %product : !t
    %sum = arith.addf %acc, %term : !t
    scf.yield %sum : !t
  }
  "test.use"(%last) : (!t) -> ()
}

// CHECK-LABEL: @factors_that_stay
// CHECK-NOT: plus
tile.kernel @factors_that_stay {
  %s, %t = "test.make"() : () -> (!t, !t)
  %a, %b, %c = "test.make"() : () -> (i64, i64, i64)
  %last:4 = scf.for %k = %a to %b step %c iter_args(%w = %s, %x = %s, %y = %s, %z = %s) -> (!t, !t, !t, !t) : i64 {
    %in:5 = "test.make"() : () -> (!t, !t, !t, !t, !t)
    %d0 = tile.dot %in#0, %s : !t, !t to !t
    // expected-remark @+1 {{no sum in the tensor cores: its factor changes from one iteration to the next}}
    %t0 = arith.mulf %d0, %in#0 : !t
    %w1 = arith.addf %w, %t0 : !t

    %d1 = tile.dot %in#1, %s : !t, !t to !t
    %d2 = tile.dot %in#2, %s : !t, !t to !t
    // expected-remark @+1 {{the terms of the sum have different factors}}
    %t1 = arith.mulf %d1, %s : !t
    %t2 = arith.mulf %d2, %t : !t
    %both = arith.addf %t1, %t2 : !t
    %x1 = arith.addf %x, %both : !t

    %d3 = tile.dot %in#3, %s : !t, !t to !t
    // expected-remark @+1 {{the loop reads the sum}}
    %t3 = arith.mulf %d3, %s : !t
    %y1 = arith.addf %y, %t3 : !t
    "test.use"(%y) : (!t) -> ()

    %d4 = tile.dot %in#4, %s : !t, !t to !t
    // expected-remark @+1 {{the loop scales the sum, which does not start from zero}}
    %t4 = arith.mulf %d4, %s : !t
    %decayed = arith.mulf %z, %t : !t
    %z1 = arith.addf %decayed, %t4 : !t
    scf.yield %w1, %x1, %y1, %z1 : !t, !t, !t, !t
  }
  "test.use"(%last#0, %last#1, %last#2, %last#3) : (!t, !t, !t, !t) -> ()
}
