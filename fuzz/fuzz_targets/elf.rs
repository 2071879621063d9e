//! An ELF file, and the search for the libraries that it names.
#![no_main]

use pdfx_sandbox::testing::{FileView, elf, libraries};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Some(elf) = elf::parse(data) {
        let search =
            libraries::search(&FileView::default(), "/usr/bin/tool".as_ref(), elf, "".as_ref());
        if let Ok(libraries::Search::Found(routes)) = search {
            assert!(routes.iter().all(|route| route.real.is_absolute() && !route.is_folder));
        }
    }
});
