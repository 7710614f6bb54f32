// RUN: %alone %s --jam-selections=elements=1024 | FileCheck %s

!row = tensor<256xf32>
!best = tensor<4xf32>
!order = tensor<4xi64>

// CHECK-LABEL: @running
// CHECK: scf.for
// CHECK: tile.sort {{.*}} axis 1 : tensor<4x256xf32>
// CHECK: tile.sort {{.*}} axis 0 : tensor<20xf32>
// CHECK: scf.for
// CHECK: tile.sort {{.*}} axis 0 : tensor<256xf32>
tile.kernel @running {
  %zero = arith.constant 0 : i64
  %step = arith.constant 256 : i64
  %n = arith.constant 10700 : i64
  %x = tile.tensor in "x"[%n] : <1, f32>
  %start = "test.make"() : () -> !best
  %all = scf.for %v = %zero to %n step %step iter_args(%best = %start) -> !best : i64 {
    %row = tile.load %x[span 0 from %v to %n] : <1, f32> -> !row
    %top, %i = tile.sort descending %row axis 0 : !row to !best, !order
    %both = tile.concat %best, %top axis 0 : !best, !best to tensor<8xf32>
    %next, %j = tile.sort descending %both axis 0 : tensor<8xf32> to !best, !order
    scf.yield %next : !best
  }
  "test.use"(%all) : (!best) -> ()
}

// Later tiles win ties here, so their order matters.
// CHECK-LABEL: @newest_first
// CHECK: scf.for
// CHECK-NOT: scf.for
tile.kernel @newest_first {
  %zero = arith.constant 0 : i64
  %step = arith.constant 256 : i64
  %n = arith.constant 10700 : i64
  %x = tile.tensor in "x"[%n] : <1, f32>
  %start = "test.make"() : () -> !best
  %all = scf.for %v = %zero to %n step %step iter_args(%best = %start) -> !best : i64 {
    %row = tile.load %x[span 0 from %v to %n] : <1, f32> -> !row
    %both = tile.concat %row, %best axis 0 : !row, !best to tensor<260xf32>
    %next, %j = tile.sort descending %both axis 0 : tensor<260xf32> to !best, !order
    scf.yield %next : !best
  }
  "test.use"(%all) : (!best) -> ()
}
