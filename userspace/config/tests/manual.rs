//! The manual's examples are real configurations.

use std::{fs, path::Path};

use edge_limiter_config::{Config, Flags};

#[test]
fn every_example_in_the_manual_is_valid() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let pages = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|page| page.extension().is_some_and(|extension| extension == "md"));
    let (mut examples, mut problems) = (0, Vec::new());
    for page in pages.chain([root.join("README.md")]) {
        let text = fs::read_to_string(&page).unwrap();
        for example in text.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next()) {
            // A page may leave out the upstream, as someone who passes --upstream does.
            let upstream =
                (!example.contains("upstreams:")).then(|| "http://127.0.0.1:3000".parse().unwrap());
            let checked = Config::parse(example, &root, Flags { upstream, ..Flags::default() });
            problems.extend(
                checked.err().map(|problem| format!("{}: {problem}\n{example}", page.display())),
            );
            examples += 1;
        }
    }
    assert!(problems.is_empty(), "{}", problems.join("\n"));
    assert!(examples > 10, "only {examples} examples were found");
}
