// Layouts print in one form: register digits sorted, digits that continue each other merged, and
// those of size 1 dropped.
// RUN: kiln-opt %s --mlir-print-local-scope | FileCheck %s

// CHECK: #layout.registers<register = [4 on 1 by 1, 2 on 0 by 32], lane = [32 on 0 by 1], warp = [4]>
%a = sched.undefined : tensor<64x4xf32, #layout.registers<register = [2 on 0 by 32, 2 on 1 by 2, 2 on 1 by 1], lane = [4 on 0 by 1, 1, 8 on 0 by 4], warp = [2, 2]>>

// A tile may be smaller than its layout, and digits need not be powers of two.
// CHECK: tensor<100xf32, #layout.registers<register = [], lane = [32 on 0 by 1], warp = [5 on 0 by 32]>>
%b = sched.undefined : tensor<100xf32, #layout.registers<register = [], lane = [32 on 0 by 1], warp = [5 on 0 by 32]>>

// CHECK: !sched.buffer<tensor<8x64xf16>, <inner = 1, swizzle = 128>>
%c = sched.alloc : !sched.buffer<tensor<8x64xf16>, #layout.shared<inner = 1, swizzle = 128>>
