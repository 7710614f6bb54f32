// Every op prints as it is written here, and survives the generic form.
// RUN: kiln-opt %s --mlir-print-op-generic | kiln-opt | FileCheck %s

tile.kernel @host {
  // CHECK: tile.size "N"
  %n = tile.size "N"
  // CHECK: tile.scalar unsigned "seed" : i32
  %seed = tile.scalar unsigned "seed" : i32
  // CHECK: tile.tensor inout "x"[%0] facts<unit_axis = 0, aligned = true, whole_vectors = false, small = true> : <1, ui8>
  %x = tile.tensor inout "x"[%n] facts<unit_axis = 0, aligned = true, whole_vectors = false, small = true> : <1, ui8>
  // CHECK: tile.sm_count
  %sms = tile.sm_count
  // CHECK: tile.scratch zeroed [%0, %3] : <2, f32>
  %t = tile.scratch zeroed [%n, %sms] : <2, f32>
  %true = arith.constant true
  // CHECK: tile.check %true, "a \22quoted\22 reason"
  tile.check %true, "a \"quoted\" reason"
  // CHECK: tile.grid (%arg0, %arg1) in (%0, %3) attributes {persistent = false, warps = 8 : i64}
  tile.grid (%i, %j) in (%n, %sms) attributes {warps = 8, persistent = false} {
    // CHECK: tile.fail "negative"
    tile.fail "negative"
    // CHECK: tile.print ["row ", ""] [false] %arg0 : i64
    tile.print ["row ", ""] [false] %i : i64
  }
}

// CHECK-LABEL: @memory
tile.kernel @memory {
  %n = tile.size "N"
  %x = tile.tensor inout "x"[%n, %n, %n] : <3, i64>
  %rows = tile.iota : tensor<8xi64>
  %mask = sched.undefined : tensor<8x4xi1>
  // CHECK: tile.load %1[%0, gather 0 by %2 : tensor<8xi64>, span 1 from %0 to %0] mask(%3 : tensor<8x4xi1>) fill(%0 : i64) : <3, i64> -> tensor<8x4xi64>
  %t = tile.load %x[%n, gather 0 by %rows : tensor<8xi64>, span 1 from %n to %n] mask(%mask : tensor<8x4xi1>) fill(%n : i64) : <3, i64> -> tensor<8x4xi64>
  // CHECK: tile.store %4, %1[span 1 from %0 to %0, %0, span 0 from %0 to %0] : tensor<8x4xi64> -> <3, i64>
  tile.store %t, %x[span 1 from %n to %n, %n, span 0 from %n to %n] : tensor<8x4xi64> -> <3, i64>
  // CHECK: tile.atomic cas %0, %1[%0, %0, %0] expected(%0 : i64) acq_rel : i64 -> <3, i64>
  %old = tile.atomic cas %n, %x[%n, %n, %n] expected(%n : i64) acq_rel : i64 -> <3, i64>
}

// CHECK-LABEL: @values
tile.kernel @values {
  %i = tile.iota : tensor<8xi64>
  // CHECK: tile.floordiv unsigned %0, %0 : tensor<8xi64>
  %a = tile.floordiv unsigned %i, %i : tensor<8xi64>
  // CHECK: tile.ceildiv %0, %0
  %b = tile.ceildiv %i, %i : tensor<8xi64>
  // CHECK: tile.mod %0, %0
  %c = tile.mod %i, %i : tensor<8xi64>
  // CHECK: tile.shl %0, %0
  %d = tile.shl %i, %i : tensor<8xi64>
  // CHECK: tile.shr unsigned %0, %0
  %e = tile.shr unsigned %i, %i : tensor<8xi64>
  // CHECK: tile.next_pow2 %0
  %f = tile.next_pow2 %i : tensor<8xi64>
  // CHECK: %[[X:.*]] = tile.cast unsigned %0 : tensor<8xi64> to tensor<8xf32>
  %x = tile.cast unsigned %i : tensor<8xi64> to tensor<8xf32>
  // CHECK: tile.exp2 %[[X]]
  %g = tile.exp2 %x : tensor<8xf32>
  // CHECK: %[[M:.*]] = tile.broadcast %[[X]] [1] : tensor<8xf32> to tensor<8x8xf32>
  %m = tile.broadcast %x [1] : tensor<8xf32> to tensor<8x8xf32>
  // CHECK: tile.permute %[[M]] [1, 0]
  %h = tile.permute %m [1, 0] : tensor<8x8xf32> to tensor<8x8xf32>
  // CHECK: tile.reshape %[[X]] : tensor<8xf32> to tensor<2x4xf32>
  %j = tile.reshape %x : tensor<8xf32> to tensor<2x4xf32>
  // CHECK: tile.slice %[[X]] from [7] step [-2] : tensor<8xf32> to tensor<4xf32>
  %k = tile.slice %x from [7] step [-2] : tensor<8xf32> to tensor<4xf32>
  // CHECK: tile.concat %[[X]], %{{.*}} axis 0 : tensor<8xf32>, tensor<4xf32> to tensor<12xf32>
  %l = tile.concat %x, %k axis 0 : tensor<8xf32>, tensor<4xf32> to tensor<12xf32>
  // CHECK: tile.reduce umax %0 axis 0 : tensor<8xi64> to i64
  %o = tile.reduce umax %i axis 0 : tensor<8xi64> to i64
  // CHECK: tile.scan %[[M]] axis 1
  %p = tile.scan %m axis 1 : tensor<8x8xf32>
  // CHECK: tile.sweep running reverse (%[[M]] : tensor<8x8xf32>) initial(%[[X]] : tensor<8xf32>) axis 1
  %swept = tile.sweep running reverse (%m : tensor<8x8xf32>) initial(%x : tensor<8xf32>) axis 1 to tensor<8x8xf32> {
  ^bb0(%earlier: f32, %later: f32):
    // CHECK: tile.yield %{{.*}} : f32
    tile.yield %later : f32
  }
  // CHECK: tile.take %[[X]][%0] axis 0
  %q = tile.take %x[%i] axis 0 : tensor<8xf32>, tensor<8xi64> to tensor<8xf32>
  // CHECK: tile.sort descending %[[X]] axis 0 : tensor<8xf32> to tensor<2xf32>, tensor<2xi64>
  %r, %s = tile.sort descending %x axis 0 : tensor<8xf32> to tensor<2xf32>, tensor<2xi64>
  // CHECK: tile.histogram %0 axis 0 : tensor<8xi64> to tensor<3xi32>
  %t = tile.histogram %i axis 0 : tensor<8xi64> to tensor<3xi32>
  // CHECK: tile.dot %[[M]], %[[M]] plus(%[[M]] : tensor<8x8xf32>) precision tf32
  %u = tile.dot %m, %m plus(%m : tensor<8x8xf32>) precision tf32 : tensor<8x8xf32>, tensor<8x8xf32> to tensor<8x8xf32>
  %bytes = sched.undefined : tensor<8x1xi8>
  %values = sched.undefined : tensor<8x4xf32>
  // CHECK: tile.decode i4 %[[BYTES:.*]], %[[BYTES]] : tensor<8x1xi8> to tensor<8x1xf16>
  %v = tile.decode i4 %bytes, %bytes : tensor<8x1xi8> to tensor<8x1xf16>
  // CHECK: tile.dot %{{.*}}, %[[M]] sparse(%[[BYTES]] : tensor<8x1xi8>) plus(%[[M]]
  %w = tile.dot %values, %m sparse(%bytes : tensor<8x1xi8>) plus(%m : tensor<8x8xf32>)
      : tensor<8x4xf32>, tensor<8x8xf32> to tensor<8x8xf32>
}
