// RUN: %alone %s --narrow-grids | FileCheck %s

!t = tensor<1024xi64>

// CHECK-LABEL: @flat
// CHECK: %[[LIMITED:.*]] = arith.minsi %[[ALL:.*]], %
// CHECK: scf.if
// CHECK-NEXT: tile.grid ({{.*}}) in (%[[LIMITED]])
// CHECK: else
// CHECK-NEXT: tile.grid ({{.*}}) in (%[[ALL]])
tile.kernel @flat {
  %n = tile.size "N"
  %size = arith.constant 1024 : i64
  tile.grid (%p) in (%n) {
    %start = arith.muli %p, %size : i64
    %starts = tile.broadcast %start [] : i64 to !t
    %iota = tile.iota : !t
    %i = arith.addi %starts, %iota : !t
    %width = tile.broadcast %n [] : i64 to !t
    %row = tile.floordiv %i, %width : !t
    "test.use"(%row) : (!t) -> ()
  }
}

// Few programs would not make this index narrow.
// CHECK-LABEL: @offset
// CHECK-NOT: scf.if
tile.kernel @offset {
  %n = tile.size "N"
  tile.grid (%p) in (%n) {
    %any = "test.make"() : () -> !t
    %starts = tile.broadcast %p [] : i64 to !t
    %i = arith.addi %starts, %any : !t
    %width = tile.broadcast %n [] : i64 to !t
    %row = tile.floordiv %i, %width : !t
    "test.use"(%row) : (!t) -> ()
  }
}
