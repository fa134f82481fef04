//! Symbolic names for numbers and header fields. Attributes and relocations are named as cuobjdump prints them.

use lanescope_cubin::elf::{Header, Section, Segment};

/// Names that share a prefix.
pub struct Names(&'static str, &'static [(u64, &'static str)]);

pub const FILE_KINDS: Names = Names("ET_", &[(1, "REL"), (2, "EXEC"), (3, "DYN")]);
pub const SEGMENT_KINDS: Names = Names("PT_", &[(0, "NULL"), (1, "LOAD"), (2, "DYNAMIC"), (4, "NOTE"), (6, "PHDR")]);
pub const BINDINGS: Names = Names("STB_", &[(0, "LOCAL"), (1, "GLOBAL"), (2, "WEAK")]);
pub const SYMBOL_KINDS: Names =
    Names("STT_", &[(0, "NOTYPE"), (1, "OBJECT"), (2, "FUNC"), (3, "SECTION"), (4, "FILE")]);
pub const SHT_CUDA_INFO: u64 = 0x7000_0000;
#[rustfmt::skip]
pub const SECTION_KINDS: Names = Names("SHT_", &[
    (0, "NULL"), (1, "PROGBITS"), (2, "SYMTAB"), (3, "STRTAB"), (4, "RELA"), (7, "NOTE"), (8, "NOBITS"), (9, "REL"),
    (SHT_CUDA_INFO, "CUDA_INFO"), (0x7000_0001, "CUDA_CALLGRAPH"), (0x7000_0002, "CUDA_PROTOTYPE"),
    (0x7000_000b, "CUDA_RELOCINFO"),
]);
/// The types of relocation for data.
pub const R_CUDA_32: u32 = 0x01;
pub const R_CUDA_64: u32 = 0x02;
pub const R_CUDA_TEX_HEADER_INDEX: u32 = 0x06;
pub const R_CUDA_FUNC_DESC_64: u32 = 0x23;
#[rustfmt::skip]
pub const RELOCATIONS: Names = Names("R_CUDA_", &[
    (0x01, "32"), (0x02, "64"), (0x03, "G32"), (0x04, "G64"), (0x06, "TEX_HEADER_INDEX"),
    (0x23, "FUNC_DESC_64"), (0x34, "SURF_HEADER_INDEX"),
    (0x37, "ABS32_32"), (0x38, "ABS32_LO_32"), (0x39, "ABS32_HI_32"), (0x3a, "ABS47_34"), (0x3b, "ABS16_32"),
    (0x3c, "ABS24_32"), (0x3d, "FUNC_DESC32_32"), (0x3e, "FUNC_DESC32_LO_32"), (0x3f, "FUNC_DESC32_HI_32"),
    (0x40, "CONST_FIELD19_40"), (0x41, "BINDLESSOFF14_40"), (0x42, "CONST_FIELD21_38"), (0x43, "INSTRUCTION128"),
    (0x44, "YIELD_OPCODE9_0"), (0x45, "YIELD_CLEAR_PRED4_87"), (0x48, "UNUSED_CLEAR32"), (0x49, "UNUSED_CLEAR64"),
    (0x4a, "ABS24_40"), (0x4b, "ABS55_16_34"), (0x64, "ABS20_44"), (0x66, "UNIFIED"), (0x67, "UNIFIED_32"),
    (0x70, "UNIFIED32_LO_32"), (0x71, "UNIFIED32_HI_32"), (0x72, "ABS56_16_34"), (0x73, "CONST_FIELD22_37"),
]);
#[rustfmt::skip]
pub const ATTRIBUTES: Names = Names("EIATTR_", &[
    (0x01, "PAD"), (0x02, "IMAGE_SLOT"), (0x03, "JUMPTABLE_RELOCS"), (0x04, "CTAIDZ_USED"), (0x05, "MAX_THREADS"),
    (0x06, "IMAGE_OFFSET"), (0x07, "IMAGE_SIZE"), (0x08, "TEXTURE_NORMALIZED"), (0x09, "SAMPLER_INIT"),
    (0x0a, "PARAM_CBANK"), (0x0b, "SMEM_PARAM_OFFSETS"), (0x0c, "CBANK_PARAM_OFFSETS"), (0x0d, "SYNC_STACK"),
    (0x0e, "TEXID_SAMPID_MAP"), (0x0f, "EXTERNS"), (0x10, "REQNTID"), (0x11, "FRAME_SIZE"), (0x12, "MIN_STACK_SIZE"),
    (0x13, "SAMPLER_FORCE_UNNORMALIZED"), (0x14, "BINDLESS_IMAGE_OFFSETS"), (0x15, "BINDLESS_TEXTURE_BANK"),
    (0x16, "BINDLESS_SURFACE_BANK"), (0x17, "KPARAM_INFO"), (0x18, "SMEM_PARAM_SIZE"), (0x19, "CBANK_PARAM_SIZE"),
    (0x1a, "QUERY_NUMATTRIB"), (0x1b, "MAXREG_COUNT"), (0x1c, "EXIT_INSTR_OFFSETS"), (0x1d, "S2RCTAID_INSTR_OFFSETS"),
    (0x1e, "CRS_STACK_SIZE"), (0x1f, "NEED_CNP_WRAPPER"), (0x20, "NEED_CNP_PATCH"), (0x21, "EXPLICIT_CACHING"),
    (0x22, "ISTYPEP_USED"), (0x23, "MAX_STACK_SIZE"), (0x24, "SUQ_USED"), (0x25, "LD_CACHEMOD_INSTR_OFFSETS"),
    (0x26, "LOAD_CACHE_REQUEST"), (0x27, "ATOM_SYS_INSTR_OFFSETS"), (0x28, "COOP_GROUP_INSTR_OFFSETS"),
    (0x29, "COOP_GROUP_MASK_REGIDS"), (0x2a, "SW1850030_WAR"), (0x2b, "WMMA_USED"), (0x2c, "HAS_PRE_V10_OBJECT"),
    (0x2d, "ATOMF16_EMUL_INSTR_OFFSETS"), (0x2e, "ATOM16_EMUL_INSTR_REG_MAP"), (0x2f, "REGCOUNT"),
    (0x30, "SW2393858_WAR"), (0x31, "INT_WARP_WIDE_INSTR_OFFSETS"), (0x32, "SHARED_SCRATCH"), (0x33, "STATISTICS"),
    (0x34, "INDIRECT_BRANCH_TARGETS"), (0x35, "SW2861232_WAR"), (0x36, "SW_WAR"), (0x37, "CUDA_API_VERSION"),
    (0x38, "NUM_MBARRIERS"), (0x39, "MBARRIER_INSTR_OFFSETS"), (0x3a, "COROUTINE_RESUME_ID_OFFSETS"),
    (0x3b, "SAM_REGION_STACK_SIZE"), (0x3c, "PER_REG_TARGET_PERF_STATS"), (0x3d, "CTA_PER_CLUSTER"),
    (0x3e, "EXPLICIT_CLUSTER"), (0x3f, "MAX_CLUSTER_RANK"), (0x40, "INSTR_REG_MAP"), (0x41, "RESERVED_SMEM_USED"),
    (0x42, "RESERVED_SMEM_0_SIZE"), (0x43, "UCODE_SECTION_DATA"), (0x44, "UNUSED_LOAD_BYTE_OFFSET"),
    (0x45, "KPARAM_INFO_V2"), (0x46, "SYSCALL_OFFSETS"), (0x47, "SW_WAR_MEMBAR_SYS_INSTR_OFFSETS"),
    (0x48, "GRAPHICS_GLOBAL_CBANK"), (0x49, "SHADER_TYPE"), (0x4a, "VRC_CTA_INIT_COUNT"), (0x4b, "TOOLS_PATCH_FUNC"),
    (0x4c, "NUM_BARRIERS"), (0x4d, "TEXMODE_INDEPENDENT"), (0x4e, "PERF_STATISTICS"), (0x4f, "AT_ENTRY_FRAGMENTS"),
    (0x50, "SPARSE_MMA_MASK"), (0x51, "TCGEN05_1CTA_USED"), (0x52, "TCGEN05_2CTA_USED"), (0x53, "GEN_ERRBAR_AT_EXIT"),
    (0x54, "REG_RECONFIG"), (0x55, "ANNOTATIONS"), (0x57, "STACK_CANARY_TRAP_OFFSETS"), (0x58, "STUB_FUNCTION_KIND"),
    (0x59, "LOCAL_CTA_ASYNC_STORE_OFFSETS"), (0x5a, "MERCURY_FINALIZER_OPTIONS"), (0x5b, "BLOCKS_ARE_CLUSTERS"),
    (0x5c, "SANITIZE"), (0x5d, "SYSCALLS_FALLBACK"), (0x5e, "CUDA_REQ"), (0x5f, "MERCURY_ISA_VERSION"),
    (0x61, "RTCORE_ENTRY"), (0x62, "CLUSTER_LAUNCH_CONTROL_USED"), (0x64, "MIN_PER_CTA_MEMORY_SIZE"),
    (0x65, "IGNOREOOB_CP_ASYNC_BULK_INSTR_OFFSETS"), (0x66, "LANGUAGE"), (0x6b, "NVSAL_SW_WAR"),
]);

impl Names {
    pub fn knows(&self, number: u64) -> bool {
        self.1.iter().any(|(known, _)| *known == number)
    }

    /// The name of `number`, or the number in hexadecimal if it has none.
    pub fn name(&self, number: u64) -> String {
        let known = self.1.iter().find(|(known, _)| *known == number);
        known.map_or_else(|| format!("{number:#x}"), |(_, name)| format!("{}{name}", self.0))
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        let name = name.strip_prefix(self.0)?;
        self.1.iter().find(|(_, known)| *known == name).map(|&(number, _)| number)
    }

    pub fn all(&self) -> Vec<String> {
        self.1.iter().map(|&(number, _)| self.name(number)).collect()
    }
}

/// A directive, the field that it sets, the field's width in bits, and the names of its values.
pub type Setting<T> = (&'static str, fn(&mut T) -> &mut u64, u32, &'static Names);

pub const NUMBERS: Names = Names("", &[]);

pub const HEADER_SETTINGS: [Setting<Header>; 12] = [
    (".__elf_ident_osabi", |it| &mut it.os_abi, 8, &NUMBERS),
    (".__elf_ident_abiversion", |it| &mut it.abi_version, 8, &NUMBERS),
    (".__elf_type", |it| &mut it.kind, 16, &FILE_KINDS),
    (".__elf_version", |it| &mut it.version, 32, &NUMBERS),
    (".__elf_entry", |it| &mut it.entry, 64, &NUMBERS),
    (".__elf_phoff", |it| &mut it.segments_offset, 64, &NUMBERS),
    (".__elf_shoff", |it| &mut it.sections_offset, 64, &NUMBERS),
    (".__elf_flags", |it| &mut it.flags, 32, &NUMBERS),
    (".__elf_phentsize", |it| &mut it.segment_header_size, 16, &NUMBERS),
    (".__elf_phnum", |it| &mut it.segment_count, 16, &NUMBERS),
    (".__elf_shnum", |it| &mut it.section_count, 16, &NUMBERS),
    (".__elf_shstrndx", |it| &mut it.names_section, 16, &NUMBERS),
];

pub const SECTION_SETTINGS: [Setting<Section>; 7] = [
    (".__section_type", |it| &mut it.kind, 32, &SECTION_KINDS),
    (".__section_flags", |it| &mut it.flags, 64, &NUMBERS),
    (".__section_addr", |it| &mut it.address, 64, &NUMBERS),
    (".__section_size", |it| &mut it.size, 64, &NUMBERS),
    (".__section_link", |it| &mut it.link, 32, &NUMBERS),
    (".__section_info", |it| &mut it.info, 32, &NUMBERS),
    (".__section_entsize", |it| &mut it.entry_size, 64, &NUMBERS),
];

pub const SEGMENT_SETTINGS: [Setting<Segment>; 6] = [
    (".__segment_offset", |it| &mut it.offset, 64, &NUMBERS),
    (".__segment_vaddr", |it| &mut it.address, 64, &NUMBERS),
    (".__segment_paddr", |it| &mut it.physical_address, 64, &NUMBERS),
    (".__segment_filesz", |it| &mut it.file_size, 64, &NUMBERS),
    (".__segment_memsz", |it| &mut it.memory_size, 64, &NUMBERS),
    (".__segment_align", |it| &mut it.alignment, 64, &NUMBERS),
];

pub fn is_in_label(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_.$#".contains(&byte)
}

/// Finds the strings of a string table, and adds those that it lacks.
pub struct Strings(foldhash::HashMap<Vec<u8>, u64>);

impl Strings {
    pub fn of(table: &[u8]) -> Self {
        let mut offsets = foldhash::HashMap::default();
        let mut start = 0;
        for end in memchr::memchr_iter(0, table) {
            offsets.entry(table[start..end].to_vec()).or_insert(start as u64);
            start = end + 1;
        }
        Strings(offsets)
    }

    pub fn find(&self, name: &[u8]) -> Option<u64> {
        self.0.get(name).copied()
    }

    pub fn add(&mut self, name: &[u8], table: &mut Vec<u8>) -> u64 {
        *self.0.entry(name.to_vec()).or_insert_with(|| {
            table.extend([name, &[0]].concat());
            (table.len() - name.len() - 1) as u64
        })
    }
}
