"""Microscopes' files give their planes, lengths and optics, and OME-TIFF keeps them."""

import struct
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
import tifffile
from mrc import mrc
from pytest import approx
from support import real_file

import wellposed as wp
from wellposed.io.image import Image, Optics, Spacing
from wellposed.io.images import has_our_mark, open_image
from wellposed.io.optics import Channel, optics_of

CZI, ND2, LIF = "CellDivision_T3_Z5_CH2_X240_Y170_comp2.czi", "cluster.nd2", "xz-example.lif"
OPTICS = Optics(
    na=1.4,
    immersion=1.515,
    sample=1.38,
    wavelengths=(0.461, None, 0.6705),
    excitations=(0.405, None, 0.633),
    pinholes=(None, None, 1.2),
    names=("DAPI & <β>", "", "Cy5"),
    modes=("widefield", "transmitted", "confocal"),
)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def vendors(name):
    return real_file(f"stacks/vendor/{name}")


def counting(*shape):
    return np.arange(np.prod(shape), dtype="u2").reshape(shape)


def write_dv(values, order="tzw"):
    """Two channels, through the lens that softWoRx numbers 10612: 60×/1.42, in oil."""
    header = {"dx": 0.08, "dy": 0.09, "dz": 0.2, "wave": [435, 528, 0, 0, 0], "LensNum": 10612}
    header |= {"ImgSequence": ["wtz", "tzw", "twz"].index(order)}
    mrc.save(values.reshape(-1, *values.shape[-2:]), "a.dv", metadata=header)
    stored = np.memmap("a.dv", mrc.mrcHdr_dtype, "r+", shape=1)  # mrc saves no five axes
    stored["NumTimes"], stored["NumWaves"] = values.shape[order.index("t")], 2
    stored.flush()


def write_czi(values, metadata):
    """From (scenes, channels, z, y, x). The slices are numbered from 5."""

    def segment(name, data):
        data += bytes(-len(data) % 32)
        return struct.pack("<16sqq", name, len(data), len(data)) + data

    start, blocks, entries = 544, b"", b""
    height, width = values.shape[-2:]
    for s, c, z in np.ndindex(values.shape[:3]):
        entry = struct.pack("<2siqii6xi", b"DV", 1, start + len(blocks), 0, 0, 5)
        spans = (100 * s, width), (0, height), (z + 5, 1), (c, 1), (s, 1)
        for axis, (first, size) in zip("XYZCS", spans, strict=True):
            entry += struct.pack("<4siifi", axis.encode(), first, size, 0, size)
        head = struct.pack("<iiq", 0, 0, 2 * height * width) + entry
        blocks += segment(b"ZISRAWSUBBLOCK", head.ljust(256, b"\0") + values[s, c, z].tobytes())
        entries += entry
    count = struct.pack("<i124x", np.prod(values.shape[:3]))
    directory = segment(b"ZISRAWDIRECTORY", count + entries)
    xml = f"<ImageDocument><Metadata>{metadata}</Metadata></ImageDocument>".encode()
    end = start + len(blocks)
    header = segment(b"ZISRAWFILE", struct.pack("<i48xqq444x", 1, end, end + len(directory)))
    described = segment(b"ZISRAWMETADATA", struct.pack("<i252x", len(xml)) + xml)
    Path("a.czi").write_bytes(header + blocks + directory + described)


def write_lif(images, hardware=""):
    """Each is (tiles, z, channels, y, x), with steps of 0.5 µm."""
    elements, blocks = "", b""
    for k, (name, values) in enumerate(images):
        channels = "".join(
            f'<ChannelDescription DataType="0" ChannelTag="0" Resolution="16" Min="0" Max="1" '
            f'NameOfMeasuredQuantity="" Unit="" LUTName="" IsLUTInverted="0" BitInc="0" '
            f'BytesInc="{c * values.strides[2]}"/>'
            for c in range(values.shape[2])
        )
        dimensions = "".join(
            f'<DimensionDescription DimID="{code}" NumberOfElements="{size}" Origin="0" Unit="m" '
            f'Length="{(size - 1) * 5e-7}" BytesInc="{stride}" BitInc="0"/>'
            for code, size, stride in zip(
                (10, 3, 0, 2, 1), values.shape, values.strides, strict=True
            )
            if code and size > 1
        )
        elements += (
            f'<Element Name="{name}"><Data><Image><ImageDescription><Channels>{channels}</Channels>'
            f"<Dimensions>{dimensions}</Dimensions></ImageDescription>"
            f'<Attachment Name="HardwareSetting">{hardware}</Attachment></Image></Data>'
            f'<Memory Size="{values.nbytes}" MemoryBlockID="{k}"/></Element>'
        )
        blocks += struct.pack("<IIBQBI", 0x70, 16, 0x2A, values.nbytes, 0x2A, 1)
        blocks += str(k).encode("utf-16-le") + values.tobytes()
    xml = (
        '<LMSDataContainerHeader Version="2"><Element Name="a">'
        f"<Children>{elements}</Children></Element></LMSDataContainerHeader>"
    )
    head = struct.pack("<IIBI", 0x70, 2 * len(xml) + 5, 0x2A, len(xml))
    Path("a.lif").write_bytes(head + xml.encode("utf-16-le") + blocks)


@pytest.mark.parametrize("axes", ["QTZC", "CZ", "QC", "C"])
def test_ome_tiff_keeps_axes_lengths_and_optics(axes):
    values = counting(*(3 if axis == "C" else 2 for axis in axes), 6, 7).astype("f4")
    like = Image(values, spacing=Spacing(0.1, 0.2, "um", 0.3), axes=axes, optics=OPTICS, interval=2)
    wp.write_image("a.ome.tif", values, like)
    again = wp.read_image("a.ome.tif")
    assert np.array_equal(again.values, values) and replace(again, values=None) == replace(
        like, values=None
    )
    assert has_our_mark(Path("a.ome.tif"))
    with tifffile.TiffFile("a.ome.tif") as file:
        assert [each.axes for each in file.series] == [f"{axes.lstrip('Q')}YX"] * (
            1 + ("Q" in axes)
        )
        assert 'EmissionWavelength="670.5"' in file.ome_metadata


def test_one_channel_alone_is_not_given_the_wavelength_of_the_first():
    values = counting(6, 7)
    wp.write_image("a.ome.tif", values, Image(values, optics=OPTICS))
    assert wp.read_image("a.ome.tif").optics == Optics(1.4, 1.515, 1.38)


def test_ome_series_that_differ_are_named():
    with tifffile.TiffWriter("a.ome.tif") as file:
        file.write(counting(8, 9), metadata={"Name": "overview"})
        channel = {"EmissionWavelength": 0.52, "EmissionWavelengthUnit": "µm"}
        metadata = {"Name": "cell", "axes": "ZYX", "PhysicalSizeX": 2, "Channel": channel}
        file.write(counting(2, 6, 7), metadata=metadata, compression="zlib")
    with pytest.raises(wp.InputError, match="overview, cell: name one"):
        wp.read_image("a.ome.tif")
    cell = wp.read_image("a.ome.tif:cell")
    assert np.array_equal(cell.values, counting(2, 6, 7))
    assert cell.spacing.across == 2 and cell.optics.wavelengths == (0.52,)


def test_placeholders_are_not_optics():
    assert optics_of([Channel("", 0, "nan", -1)], 1, na=-1, immersion=0, medium="Other") is None
    assert optics_of([], 1, na=1.4, immersion=1, medium="Oil") == Optics(1.4, 1.518)


@pytest.mark.parametrize("order", ["tzw", "wtz", "twz"])
def test_deltavision_is_upright_in_any_order(order):
    values = counting(3, 4, 2, 6, 7)
    write_dv(values.transpose(*map("tzw".index, order), 3, 4)[..., ::-1, :].copy(), order)
    image = open_image("a.dv")
    assert image.axes == "TZC" and np.array_equal(image.values[()], values)
    assert np.array_equal(image.values[1, :, 0, 2:4], values[1, :, 0, 2:4])
    assert image.optics == Optics(1.42, 1.518, None, (0.435, 0.528), modes=("widefield",) * 2)


def test_info_shows_the_optics(run):
    write_dv(counting(2, 3, 2, 16, 16))
    found = run("info a.dv --json")
    assert found["voxel_size_zyx_um"] == approx([0.2, 0.09, 0.08])
    assert found["numerical_aperture"] == 1.42 and found["axes"] == "TZCYX"
    assert "0.435, 0.528" in run("info a.dv")


def test_series_of_one_kind_and_their_tiles_are_positions():
    values = counting(4, 3, 2, 6, 7)
    write_lif([("cell", values[:2]), ("cell", values[2:])])
    image = wp.read_image("a.lif")
    assert image.axes == "QZC" and np.array_equal(image.values, values)
    assert image.spacing.depth == approx(0.5)
    assert np.array_equal(wp.read_image("a.lif:cell#2").values, values[2:])


def test_leicas_sequential_scan_has_a_channel_for_each_step():
    def step(detector, line):
        return (
            f'<ATLConfocalSettingDefinition><Detector IsActive="1" Channel="{detector}"/>'
            f'<LaserLineSetting LaserLine="{line}" IntensityDev="2"/>'
            "</ATLConfocalSettingDefinition>"
        )

    hardware = (
        '<ATLConfocalSettingDefinition NumericalAperture="1.2" Immersion="WATER" PinholeAiry="1" '
        'EmissionWavelengthForPinholeAiryCalculation="600">'
        '<MultiBand Channel="1" LeftWorld="490" RightWorld="510"/>'
        '<MultiBand Channel="2" LeftWorld="580" RightWorld="620"/>'
        "</ATLConfocalSettingDefinition><LDM_Block_Sequential><LDM_Block_Sequential_List>"
        f"{step(2, 561)}{step(1, 488)}</LDM_Block_Sequential_List></LDM_Block_Sequential>"
    )
    write_lif([("cell", counting(1, 3, 2, 6, 7))], hardware)
    expected = Optics(1.2, 1.333, None, (0.6, 0.5), (0.561, 0.488), (1, 1.2), (), ("confocal",) * 2)
    assert wp.read_image("a.lif").optics == expected


def test_zeisss_scenes_are_positions_with_the_objective_that_was_used():
    values = counting(2, 2, 3, 6, 7)
    lengths = "".join(f'<Distance Id="{axis}"><Value>2e-7</Value></Distance>' for axis in "XYZ")
    write_czi(
        values,
        '<Information><Image><Dimensions><Channels><Channel Id="Channel:0" Name="EGFP">'
        "<EmissionWavelength>509</EmissionWavelength><PinholeSizeAiry>1.1</PinholeSizeAiry>"
        "<AcquisitionMode>LaserScanningConfocalMicroscopy</AcquisitionMode></Channel>"
        '<Channel Id="Channel:1"><ContrastMethod>DIC</ContrastMethod></Channel></Channels>'
        '<S><Scenes><Scene Index="1" Name="B2"/></Scenes></S></Dimensions>'
        '<ObjectiveSettings><ObjectiveRef Id="Objective:1"/></ObjectiveSettings></Image>'
        '<Instrument><Objectives><Objective Id="Objective:0"><LensNA>0.3</LensNA></Objective>'
        '<Objective Id="Objective:1"><LensNA>1.4</LensNA><Immersion>Oil</Immersion></Objective>'
        f"</Objectives></Instrument></Information><Scaling><Items>{lengths}</Items></Scaling>",
    )
    image = wp.read_image("a.czi")
    assert image.axes == "QZC" and np.array_equal(image.values, values.swapaxes(1, 2))
    assert (image.spacing.down, image.spacing.depth) == approx((0.2, 0.2))
    channels = (0.509, None), (), (1.1, None), ("EGFP", ""), ("confocal", "transmitted")
    assert image.optics == Optics(1.4, 1.518, None, *channels)
    assert np.array_equal(wp.read_image("a.czi:B2").values, image.values[1])


def test_a_real_czi():
    import czifile

    image = open_image(vendors(CZI))
    assert (image.axes, image.spacing, image.optics) == ("TZC", None, None)
    assert np.array_equal(image.values[2, :, 1], czifile.imread(vendors(CZI))[2, 1])


def test_a_real_nd2():
    import nd2

    image = wp.read_image(vendors(ND2))
    assert image.axes == "TZC" and np.array_equal(image.values, nd2.imread(vendors(ND2)))
    assert (image.spacing.across, image.spacing.depth) == approx((0.1678, 0.5), rel=1e-3)
    assert (image.optics.na, image.optics.wavelengths) == (0.95, (0.525, 0.7))
    assert image.optics.modes == ("confocal",) * 2 and image.interval == approx(10.6, abs=0.1)


def test_a_real_lif():
    import liffile

    path = vendors(LIF)
    with pytest.raises(wp.InputError, match="xzt, xzy, xz: name one"):
        wp.read_image(path)
    volume = open_image(f"{path}:xzy")
    assert volume.axes == "ZC" and not volume.optics.axial
    assert np.array_equal(volume.values[5, 1], liffile.imread(path, "xzy")[:, 1, 5])
    assert (volume.spacing.down, volume.spacing.depth) == approx((0.229, 0.140), abs=1e-3)
    assert volume.optics.wavelengths == approx((0.517, 0.659), abs=1e-3)
    assert open_image(f"{path}:xzt").optics.axial


def test_a_file_is_closed_with_its_image():
    write_lif([("cell", counting(1, 3, 2, 6, 7))])
    with pytest.raises(wp.InputError, match="name one"):
        open_image("a.lif:other")
    open_image("a.lif").values[0]
    assert not any(file.path.endswith("a.lif") for file in psutil.Process().open_files())


@pytest.mark.parametrize("name", ["a.czi", "a.nd2", "a.lif", "a.dv"])
def test_another_kind_of_file_is_refused(name, refused):
    Path(name).write_bytes(b"no image" * 200)
    refused(f"info {name}", "damaged")


@pytest.mark.parametrize("name", ["a.lif", "a.dv"])
def test_a_file_that_was_cut_short_is_refused(name):
    write_dv(counting(2, 3, 2, 6, 7))
    write_lif([("cell", counting(1, 3, 2, 6, 7))])
    Path(name).write_bytes(Path(name).read_bytes()[:-10])
    with pytest.raises(wp.InputError, match="truncated"):
        open_image(name)


def test_a_missing_library_gives_the_command_that_installs_it(monkeypatch, refused):
    monkeypatch.setitem(sys.modules, "nd2", None)
    Path("a.nd2").write_bytes(b"x")
    refused("info a.nd2", "pip install '.[formats]'")
