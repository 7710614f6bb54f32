# A script that joins what mlir-tblgen writes about each dialect into one page, keeping the prose
# and the examples. Run with -DPARTS=FILES -DOUTPUT=FILE.
set(manual "# The dialects

The forms that `kiln build --emit tile` and `--emit sched` write, and `kiln-opt` reads. This page is
made from the TableGen files under `dialect/` by `ninja -C build update-dialect-docs`.
")
foreach(part IN LISTS PARTS)
  file(READ ${part} text)
  string(REGEX REPLACE "<!--[^\n]*|\\[TOC\\]| \\(::kiln::[a-zA-Z0-9:]+\\)" "" text "${text}")
  string(REGEX REPLACE "\nSyntax:\n\n```\n([^\n]+\n)+" "" text "${text}")
  string(REGEX REPLACE "\n(Syntax|Traits|Interfaces|Effects): [^\n]*" "" text "${text}")
  string(REGEX REPLACE "\n#### (Attributes|Operands|Results|Parameters):\n\n([^\n]+\n)+" ""
         text "${text}")
  string(REGEX REPLACE "\n## Enums\n.*" "" text "${text}")
  string(REPLACE "\n#" "\n##" text "${text}")
  string(REGEX REPLACE "(```[a-z]*\n)##" "\\1#" text "${text}")
  string(APPEND manual "${text}")
endforeach()
string(REGEX REPLACE "\n\n\n+" "\n\n" manual "${manual}")
string(STRIP "${manual}" manual)
file(WRITE ${OUTPUT} "${manual}\n")
