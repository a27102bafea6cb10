fn main() -> std::process::ExitCode {
    volinit::main()
}

/// `scripts/build` drops the unwind tables, so a backtrace has no frames. Once the compiler can see
/// that, it drops the standard library's readers of ELF and DWARF too, which take 170 KiB.
#[cfg(no_unwind_tables)]
#[expect(unsafe_code, reason = "it replaces a function of the C unwinder")]
#[unsafe(no_mangle)]
extern "C" fn _Unwind_Backtrace(_visit: *const (), _argument: *mut ()) -> std::ffi::c_int {
    const END_OF_STACK: std::ffi::c_int = 5;
    END_OF_STACK
}
