//! Texture and surface objects.

use lanescope_device::texture::{Image, Sampler, Texel, Texture};
use lanescope_device::{Code, Result, card};

use super::array::{ARRAYS, Channels, Format, MIPMAPS};
use crate::entry::Call;
use crate::handles::Handle;
use crate::pointers::{Address, In, Out};

/// `CUresourcetype`
const ARRAY: u32 = 0;
const MIPMAP: u32 = 1;
const FLAT: u32 = 2;
const PITCHED: u32 = 3;

/// `CUDA_RESOURCE_DESC` or `cudaResourceDesc`. An array has its handle for an address, and flat memory its bytes for
/// a width.
#[derive(Clone, Copy)]
#[repr(C)]
struct Resource<T> {
    kind: u32,
    address: u64,
    format: T,
    width: u64,
    height: u64,
    pitch: u64,
}

impl<T> Resource<T> {
    fn image(self, call: Call, texel: fn(T) -> Result<Texel>) -> Result<Image> {
        let Resource { kind, address, format, width, height, pitch } = self;
        let texel = match kind {
            ARRAY => return Ok(ARRAYS.get(Handle(address))?.image),
            MIPMAP => return Ok(MIPMAPS.get(Handle(address))?.array.image),
            FLAT | PITCHED => texel(format)?,
            _ => return Err(Code::InvalidValue.into()),
        };
        let unit = u64::from(texel.size());
        let (width, height, pitch) = if kind == FLAT { (width / unit, 1, width) } else { (width, height, pitch) };
        let fits = width.max(height) <= card::FLAT_TEXTURE.into() && width * unit <= pitch;
        let is_aligned = address.is_multiple_of(card::TEXTURE_ALIGNMENT.into())
            && (kind == FLAT || pitch.is_multiple_of(card::TEXTURE_PITCH_ALIGNMENT.into()));
        if !is_aligned {
            return Err(
                Code::InvalidValue.because("a texture must start at a multiple of 512 bytes, and its rows of 32")
            );
        }
        Code::InvalidValue.unless(fits && call.device()?.region(address).is_some())?;
        Ok(Image { address, pitch, size: [width as u32, height as u32, 1], texel, levels: 1, is_layered: 0 })
    }
}

/// How levels are chosen. Both APIs have these fields in this order.
#[derive(Clone, Copy)]
#[repr(C)]
struct Levels {
    max_anisotropy: u32,
    blends: u32,
    bias: f32,
    range: [f32; 2],
}

/// `cudaTextureDesc`
#[derive(Clone, Copy)]
#[repr(C)]
struct RuntimeSampler {
    addressing: [u32; 3],
    blends: u32,
    has_unit_values: u32,
    is_srgb: u32,
    border: [u32; 4],
    has_unit_coordinates: u32,
    levels: Levels,
}

/// `CUDA_TEXTURE_DESC`
#[derive(Clone, Copy)]
#[repr(C)]
struct DriverSampler {
    addressing: [u32; 3],
    blends: u32,
    flags: u32,
    levels: Levels,
    border: [u32; 4],
}

impl From<DriverSampler> for RuntimeSampler {
    fn from(DriverSampler { addressing, blends, flags, levels, border }: DriverSampler) -> Self {
        let (has_unit_values, has_unit_coordinates, is_srgb) = (!flags & 1, flags & 2, flags & 0x10);
        RuntimeSampler { addressing, blends, has_unit_values, is_srgb, border, has_unit_coordinates, levels }
    }
}

fn create_texture(call: Call, (kind, image): (u32, Image), how: RuntimeSampler, view: Address) -> Result<u64> {
    if view.get() != 0 {
        return Err(Code::NotSupported.because("resource views are not supported"));
    }
    let is_narrow_integer = image.texel.kind != Texel::FLOAT && image.texel.bytes < 4;
    Code::InvalidNormalization.unless(!call.is_runtime || how.has_unit_values == 0 || is_narrow_integer)?;
    let switches = [
        (how.has_unit_values != 0, Sampler::UNIT_VALUES),
        (how.is_srgb != 0, Sampler::SRGB),
        (kind == MIPMAP || kind != FLAT && how.has_unit_coordinates != 0, Sampler::UNIT_COORDINATES),
        (kind != FLAT && how.blends != 0, Sampler::BLENDS_TEXELS),
        (kind == MIPMAP && how.levels.blends != 0, Sampler::BLENDS_LEVELS),
    ];
    let flags = switches.into_iter().filter_map(|(is_on, flag)| is_on.then_some(flag)).sum();
    let (addressing, border) = if kind == FLAT { ([Sampler::BORDER; 3], [0; 4]) } else { (how.addressing, how.border) };
    let Levels { bias: level_bias, range: level_range, .. } = how.levels;
    let sampler = Sampler { addressing, flags, border, level_bias, level_range, spare: 0 };
    call.context()?.create_texture(Texture { image, sampler })
}

entry_points! {
    fn cudaCreateTextureObject(
        call, object: Out<u64>, resource: In<Resource<Channels>>, sampler: In<RuntimeSampler>, view: Address,
    ) {
        let source = (resource.get()?.kind, resource.get()?.image(call, Channels::texel)?);
        object.set_with(|| create_texture(call, source, sampler.get()?, view))
    }

    fn cuTexObjectCreate(call, object: Out<u64>, resource: In<Resource<Format>>, sampler: In<DriverSampler>, view: Address) {
        let source = (resource.get()?.kind, resource.get()?.image(call, Format::texel)?);
        object.set_with(|| create_texture(call, source, sampler.get()?.into(), view))
    }

    fn cuSurfObjectCreate | cudaCreateSurfaceObject(call, object: Out<u64>, resource: In<Resource<()>>) {
        let Resource { kind: ARRAY, address, .. } = resource.get()? else { return Err(Code::InvalidValue.into()) };
        let image = ARRAYS.get(Handle(address))?.image;
        object.set_with(|| call.context()?.create_texture(Texture { image, sampler: Sampler::default() }))
    }

    fn cuTexObjectDestroy | cuSurfObjectDestroy | cudaDestroyTextureObject | cudaDestroySurfaceObject(call, object: u64) {
        call.context()?.destroy_texture(object)
    }
}
