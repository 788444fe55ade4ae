"""MONAI transforms for chest images, and augmentation of whole batches."""

import lazy_loader

# Stored bundles name these in their configs, so a name stays here even when its module moves.
__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "augmentation": ["BatchCompose", "RandAffineBatch"],
        "blending": ["BlendSlicesd"],
        "chest_masks": ["ChestMasksd"],
        "classification": ["AverageSlicesd", "LungSlicesd", "MaskLungsd"],
        "coirv2": ["FiveViews"],
        "ct_augmentation": [
            "RandBowelGasBatch",
            "RandConsolidationBatch",
            "RandFieldOfViewBatch",
            "RandLesionDensityBatch",
            "RandScannerBatch",
        ],
        "industry4": ["EdgeFilter", "EdgeFilterd", "EqualizeLuminance", "EqualizeLuminanced"],
        "intensity": ["RequireCtd", "RescalePercentiles", "RescalePercentilesd", "WindowCtd"],
        "lesions": ["LesionMaskd", "RestoreLesionsd"],
        "lung_input": ["LungTargetsd"],
        "lung_masks": ["LungMasksd"],
        "morphology": ["CleanMask", "CleanMaskd", "MaskFromIntensity", "MaskFromIntensityd"],
        "slices": ["AxialSlicesd"],
    },
)
