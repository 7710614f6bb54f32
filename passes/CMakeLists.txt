kiln_mlir_library(kiln-passes
  analysis/accesses.cpp analysis/integers.cpp analysis/layout_classes.cpp analysis/reuse.cpp
  analysis/footprint.cpp analysis/slice.cpp
  assign_layouts.cpp choose_dots.cpp configure_warps.cpp expand_sorts.cpp fetch_blocks.cpp
  lower_exchanges.cpp lower_grids.cpp lower_reports.cpp narrow_integers.cpp pipeline.cpp
  place_waits.cpp plan_memory.cpp rewriting.cpp simplify.cpp specialize.cpp split_roles.cpp
  store_blocks.cpp synchronize.cpp tensor_cores.cpp tma.cpp
  claim_programs.cpp guard_masks.cpp make_channels.cpp overlap_trips.cpp rotate_loops.cpp
  defer_sums.cpp relay_loads.cpp take_turns.cpp
  LINK kiln-sched)
