//! Reads an upstream's `.proto` files and descriptor sets.

use std::{
    fs,
    path::{Path, PathBuf},
};

use edge_limiter_config::{Located, Problem, Upstream};
use prost_reflect::{DescriptorPool, prost::Message, prost_types::FileDescriptorSet};
use protox::{
    Compiler,
    file::{
        ChainFileResolver, DescriptorSetFileResolver, File, FileResolver, GoogleFileResolver,
        IncludeFileResolver,
    },
};

/// A folder that imports start from.
struct Folder(PathBuf);

/// The two files that `google.api.http` options need.
struct Annotations;

pub(super) fn compile(upstream: &Upstream) -> Result<DescriptorPool, Problem> {
    let (mut resolver, mut roots) = (ChainFileResolver::new(), Vec::new());
    for folder in &upstream.proto_paths {
        resolver.add(Folder(absolute(folder)?));
    }
    for file in &upstream.protos {
        if file.extension().is_some_and(|extension| extension == "proto") {
            let path = absolute(file)?;
            resolver.add(Folder(path.parent().unwrap_or(&path).into()));
            roots.push((file, path));
        } else {
            let (set, names) = descriptor_set(file)?;
            resolver.add(set);
            roots.extend(names.into_iter().map(|name| (file, name)));
        }
    }
    resolver.add(GoogleFileResolver::new());
    resolver.add(Annotations);

    let mut compiler = Compiler::with_file_resolver(resolver);
    for (file, root) in roots {
        compiler.open_file(root).map_err(|error| {
            let remedy = match error.is_file_not_found() {
                true => "; add the folder that imports start from to `proto_paths`",
                false => "",
            };
            // Only this form has the line.
            file.problem(format!("cannot compile {}: {error:?}{remedy}", file.display()))
        })?;
    }
    Ok(compiler.descriptor_pool())
}

fn absolute(path: &Located<PathBuf>) -> Result<PathBuf, Problem> {
    fs::metadata(&path.value)
        .and_then(|_| std::path::absolute(&path.value))
        .map_err(|error| unreadable(path, &error))
}

/// The set, and the names of its files.
fn descriptor_set(
    file: &Located<PathBuf>,
) -> Result<(DescriptorSetFileResolver, Vec<PathBuf>), Problem> {
    let bytes = fs::read(&file.value).map_err(|error| unreadable(file, &error))?;
    let set = FileDescriptorSet::decode(&bytes[..]).ok().filter(|set| !set.file.is_empty());
    let names = set.map(|set| set.file.iter().map(|file| Path::new(file.name()).into()).collect());
    // Decoded apart, since `FileDescriptorSet` drops the options that hold the annotations.
    DescriptorSetFileResolver::decode(&bytes[..]).ok().zip(names).ok_or_else(|| {
        file.problem(format!(
            "{} is neither a .proto file nor a descriptor set from `protoc -o` or `buf build`",
            file.display()
        ))
    })
}

fn unreadable(path: &Located<PathBuf>, error: &std::io::Error) -> Problem {
    path.problem(format!("cannot read {}: {error}", path.display()))
}

impl FileResolver for Folder {
    fn resolve_path(&self, path: &Path) -> Option<String> {
        IncludeFileResolver::new(self.0.clone()).resolve_path(path)
    }

    /// `protoc` skips a byte-order mark, and `protox` does not.
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        let path = self.0.join(name);
        File::open(name, &path).or_else(|error| {
            let text = fs::read_to_string(path).unwrap_or_default();
            text.strip_prefix('\u{feff}').map_or(Err(error), |text| File::from_source(name, text))
        })
    }
}

impl FileResolver for Annotations {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        let source = match name {
            "google/api/annotations.proto" => include_str!("protos/annotations.proto"),
            "google/api/http.proto" => include_str!("protos/http.proto"),
            _ => return Err(protox::Error::file_not_found(name)),
        };
        File::from_source(name, source)
    }
}
