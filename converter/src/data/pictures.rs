//! Decodes JPEG and PNG files into the shape of an input.

use std::io::Cursor;
use std::path::{Path, PathBuf};

use image::imageops::FilterType;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits};
use xconv_ir::{DType, Signature, Tensor, Type};

use super::part::{Purpose, convert};
use crate::pixels::{Layout, Pixels, picture_input};
use crate::{Error, Result};

/// Pictures, as the one input of a signature takes them.
pub(super) struct Pictures<'a> {
    files: &'a [PathBuf],
    pixels: &'a Pixels,
    ty: &'a Type,
    layout: Layout,
    batch: usize,
}

impl<'a> Pictures<'a> {
    pub fn new(files: &'a [PathBuf], pixels: &'a Pixels, signature: &'a Signature, purpose: Purpose) -> Result<Self> {
        let Signature { input_names, graph, .. } = signature;
        let Some((_, layout)) = picture_input(signature).filter(|_| input_names.len() == 1) else {
            let described = |(name, &id): (&String, _)| format!("`{name}` as {}", graph[id].ty);
            let inputs: Vec<String> = input_names.iter().zip(&graph.inputs).map(described).collect();
            return Err(Error::Options(format!(
                "pictures need a model with one input, such as [1,224,224,3], and this one takes {}",
                inputs.join(", ")
            )));
        };
        let ty = &graph[graph.inputs[0]].ty;
        let batch = ty.shape[0].fixed().filter(|_| layout.has_batch).unwrap_or(1);
        let count = files.len();
        // Calibration can do without a last partial batch, where a run would lose answers.
        if !count.is_multiple_of(batch) && (purpose == Purpose::Inference || count < batch || batch == 0) {
            return Err(Error::Options(format!("{count} pictures do not make whole batches for {ty}")));
        }
        Ok(Self { files, pixels, ty, layout, batch })
    }

    pub fn count(&self) -> usize {
        self.files.len() / self.batch
    }

    pub fn samples(self) -> impl Iterator<Item = Result<Vec<Tensor>>> + Send + 'a {
        self.files.chunks_exact(self.batch).map(move |files| Ok(vec![self.sample(files)?]))
    }

    fn sample(&self, files: &[PathBuf]) -> Result<Tensor> {
        let Layout { height_axis, channel_axis, channels, .. } = self.layout;
        let mut sizes: Vec<Option<usize>> = self.ty.shape.iter().map(|dim| dim.fixed()).collect();
        let mut bytes = Vec::new();
        for file in files {
            let picture = decode(file)?;
            // An open size follows the batch's first picture.
            let height = *sizes[height_axis].get_or_insert(picture.height() as usize);
            let width = *sizes[height_axis + 1].get_or_insert(picture.width() as usize);
            Tensor::allowed_len(DType::F32, &[files.len(), height, width, channels])?;
            let picture = with_channels(picture, channels);
            let picture = picture.resize_exact(width as u32, height as u32, FilterType::Triangle).into_bytes();
            if channel_axis.is_some_and(|axis| axis < height_axis) {
                (0..channels).for_each(|channel| bytes.extend(picture.iter().skip(channel).step_by(channels)));
            } else {
                bytes.extend(picture);
            }
        }
        let shape: Vec<usize> = sizes.iter().map(|size| size.unwrap_or(1)).collect();
        let prepared = self.pixels.prepare(&Tensor::new::<u8>(&shape, bytes), self.ty, &self.layout);
        let typed = prepared.and_then(|tensor| convert(&tensor, self.ty.dtype));
        typed.map_err(|cause| Error::file(&files[0], format!("the input is {}: {cause}", self.ty)))
    }
}

fn with_channels(picture: DynamicImage, channels: usize) -> DynamicImage {
    match channels {
        1 => picture.into_luma8().into(),
        3 => picture.into_rgb8().into(),
        _ => picture.into_rgba8().into(),
    }
}

/// The picture, upright.
fn decode(path: &Path) -> Result<DynamicImage> {
    let bytes = std::fs::read(path).map_err(|cause| Error::io(path, cause))?;
    let read = || -> Result<DynamicImage, Box<dyn std::error::Error>> {
        // The contents decide, since downloaded pictures often have the wrong extension.
        let format = image::guess_format(&bytes)?;
        if format == ImageFormat::Jpeg && !has_end_marker(&bytes) {
            return Err("it is cut short".into());
        }
        let mut decoder = ImageReader::with_format(Cursor::new(&bytes), format).into_decoder()?;
        Limits::default().reserve(decoder.total_bytes())?;
        let orientation = decoder.orientation()?;
        let mut picture = DynamicImage::from_decoder(decoder)?;
        picture.apply_orientation(orientation);
        Ok(picture)
    };
    read().map_err(|cause| Error::file(path, format!("this picture cannot be read: {cause}")))
}

/// The decoder would fill the rest of a truncated JPEG with grey. The headers are skipped, as a thumbnail there ends too.
fn has_end_marker(jpeg: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xDA;
    const END: [u8; 2] = [0xFF, 0xD9];
    let mut rest = &jpeg[2..];
    while let [0xFF, marker @ 0xC0..=0xFE, high, low, ..] = *rest
        && marker != START_OF_SCAN
    {
        rest = rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default();
    }
    rest.windows(2).any(|pair| pair == END)
}
