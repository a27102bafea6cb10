/* The shipped binary is stripped and aborts on a panic, so nothing reads its unwind tables, an eighth of its size.
   rustc's force-unwind-tables=no does not remove them under LTO. The C runtime refers to its own, so those stay. */
SECTIONS { /DISCARD/ : { EXCLUDE_FILE(*crtbegin*.o *crtend*.o) *(.eh_frame) *(.gcc_except_table*) } } INSERT AFTER .text;

/* Nothing unwinds, so nothing calls these. src/main.rs replaces the function that takes a backtrace. */
_Unwind_GetDataRelBase = abort;
_Unwind_GetIP = abort;
_Unwind_GetIPInfo = abort;
_Unwind_GetLanguageSpecificData = abort;
_Unwind_GetRegionStart = abort;
_Unwind_GetTextRelBase = abort;
_Unwind_Resume = abort;
_Unwind_SetGR = abort;
_Unwind_SetIP = abort;
