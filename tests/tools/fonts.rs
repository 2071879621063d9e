//! A font that no host has, and a document that needs it.

use crate::support::fixture;

/// Makes `FOLDER/own.ttf`, a font of the family `Zyberation Mono`.
pub fn own_font(folder: &str) -> String {
    format!(
        r#"mkdir -p {folder}
        perl -0777 -pe 's/Liberation/Zyberation/g; s/L\0i\0b\0e\0r/Z\0y\0b\0e\0r/g' \
            "$(fc-match -f '%{{file}}' 'Liberation Mono')" > {folder}/own.ttf"#
    )
}

/// Puts that font in `tenant/fonts`, and makes `document`, a PDF that uses and does not embed it.
pub fn tenant_with(document: &str) -> String {
    let source = fixture("unembedded-fonts.pdf");
    let font = own_font("tenant/fonts");
    format!("{font}\nLC_ALL=C sed s/Georgia/ZyberationMono/ {source:?} > {document}\n")
}
