"""From segmented images to measurements, files, reports and scores."""
