// RUN: %alone %s --form-spans | FileCheck %s

!t = tensor<64xf32>
!i = tensor<64xi64>
!m = tensor<64xi1>

tile.kernel @k {
  // CHECK: %[[N:.*]] = tile.size
  // CHECK: %[[LENGTH:.*]] = tile.scalar
  %n = tile.size "N"
  %length = tile.scalar "length" : i64
  %x = tile.tensor in "x"[%n] : <1, f32>
  %zero = arith.constant 0.0 : f32
  // CHECK: tile.grid (%[[P:.*]]) in
  tile.grid (%p) in (%n) {
    %iota = tile.iota : !i
    %start = tile.broadcast %p [] : i64 to !i
    %run = arith.addi %start, %iota : !i
    // CHECK: tile.load %{{.*}}[span 0 from %[[P]] to %[[N]]] :
    %plain = tile.load %x[gather 0 by %run : !i] : <1, f32> -> !t
    "test.use"(%plain) : (!t) -> ()

    // CHECK: tile.load %{{.*}}[span 0 from %[[P]] to %[[LENGTH]]] :
    %limit = tile.broadcast %length [] : i64 to !i
    %before = arith.cmpi slt, %run, %limit : !i
    %masked = tile.load %x[gather 0 by %run : !i] mask(%before : !m) : <1, f32> -> !t
    "test.use"(%masked) : (!t) -> ()

    // CHECK: %[[STOPPED:.*]] = tile.load %{{.*}}[span 0 from %[[P]] to %[[LENGTH]]] :
    // CHECK-NEXT: "test.use"(%[[STOPPED]])
    %zeros = tile.broadcast %zero [] : f32 to !t
    %whole = tile.load %x[span 0 from %p to %n] : <1, f32> -> !t
    %selected = arith.select %before, %whole, %zeros : !m, !t
    "test.use"(%selected) : (!t) -> ()

    // Another user needs the elements that the select drops.
    // CHECK: tile.load %{{.*}}[span 0 from %[[P]] to %[[N]]] :
    // CHECK-NEXT: arith.select
    %shared = tile.load %x[span 0 from %p to %n] : <1, f32> -> !t
    %part = arith.select %before, %shared, %zeros : !m, !t
    "test.use"(%part, %shared) : (!t, !t) -> ()

    // A span has no steps, and no way to leave out its first elements.
    // CHECK: tile.load %{{.*}}[gather
    %spaced = arith.addi %run, %iota : !i
    // expected-remark @below {{no span: its indices do not rise by one}}
    %gathered = tile.load %x[gather 0 by %spaced : !i] : <1, f32> -> !t
    // CHECK: tile.load %{{.*}}[span {{.*}} mask(
    %after = arith.cmpi sge, %run, %limit : !i
    %late = tile.load %x[gather 0 by %run : !i] mask(%after : !m) : <1, f32> -> !t
    "test.use"(%gathered, %late) : (!t, !t) -> ()
  }
}
