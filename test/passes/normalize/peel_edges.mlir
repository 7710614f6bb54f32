// RUN: %alone %s --peel-edges | FileCheck %s

!pairs = tensor<32x8xf32>

// CHECK: scf.for
// CHECK-NOT: arith.cmpi
// CHECK: scf.for
// CHECK: arith.cmpi
tile.kernel @k {
  %zero = arith.constant 0 : i64
  %step = arith.constant 8 : i64
  %most = arith.constant 1000 : i64
  %size = tile.size "N"
  %n = arith.minsi %size, %most : i64
  %x = tile.tensor in "x"[%size] : <1, f32>
  %none = "test.make"() : () -> !pairs
  scf.for %j = %zero to %n step %step : i64 {
    %row = tile.load %x[span 0 from %j to %n] : <1, f32> -> tensor<8xf32>
    %all = tile.broadcast %row [1] : tensor<8xf32> to !pairs
    %starts = tile.broadcast %j [] : i64 to tensor<8xi64>
    %iota = tile.iota : tensor<8xi64>
    %at = arith.addi %starts, %iota : tensor<8xi64>
    %stop = tile.broadcast %n [] : i64 to tensor<8xi64>
    %valid = arith.cmpi slt, %at, %stop : tensor<8xi64>
    %mask = tile.broadcast %valid [1] : tensor<8xi1> to tensor<32x8xi1>
    %kept = arith.select %mask, %all, %none : tensor<32x8xi1>, !pairs
    "test.use"(%kept) : (!pairs) -> ()
  }
}
