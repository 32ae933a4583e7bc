fn main() {
    // `sqlx::migrate!` embeds the folder, and would not notice a new file.
    println!("cargo::rerun-if-changed=migrations");
}
