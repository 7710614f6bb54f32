// RUN: %alone %s --prove-coverage | FileCheck %s

// CHECK-LABEL: @rows
// CHECK: %[[FITS:.*]] = arith.cmpi sge, %c64{{.*}}, %[[N:.*]] : i64
// CHECK: tile.covered %{{.*}} if %[[FITS]]
// CHECK-NEXT: tile.grid
tile.kernel @rows {
  %m = tile.size "M"
  %n = tile.size "N"
  %c0 = arith.constant 0 : i64
  %y = tile.tensor out "y"[%m, %n] : <2, i64>
  tile.grid (%i) in (%m) {
    %t = tile.iota : tensor<64xi64>
    tile.store %t, %y[%i, span 0 from %c0 to %n] : tensor<64xi64> -> <2, i64>
  }
}

// CHECK-LABEL: @gaps
// CHECK-NOT: tile.covered
tile.kernel @gaps {
  %n = tile.size "N"
  // expected-remark @below {{cleared when allocated: its stores leave gaps}}
  %y = tile.tensor out "y"[%n] : <1, i64>
  tile.grid (%i) in (%n) {
    %even = arith.addi %i, %i : i64
    tile.store %i, %y[%even] : i64 -> <1, i64>
  }
}
