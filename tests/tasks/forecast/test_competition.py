import pytest

from rulesight.errors import InputError
from rulesight.tasks.forecast.config import ScoreOptions
from rulesight.tasks.forecast.level5.competition import score_files

TIME = 1571234567123456789


def score(folder, submission):
    (folder / "t.csv").write_text(f"timestamp,track_id,avail_0,coord_x00,coord_y00\n{TIME},4,1,1.5,2\n")
    (folder / "s.csv").write_text(submission)
    return score_files(ScoreOptions(truth=folder / "t.csv", submission=folder / "s.csv")).scores


def test_a_submission_from_a_spreadsheet_scores_like_a_clean_one(tmp_path):
    clean = f"timestamp,track_id,conf_0,coord_x00,coord_y00\n{TIME},4,1,4.5,6\n"
    saved = f"My model\n\nTimestamp;Track_id;conf_0;coord_x00;coord_y00\n{TIME};4,0;1;4,5;6\n;;;;\n"
    assert score(tmp_path, saved) == score(tmp_path, clean)
    with pytest.raises(InputError, match="line 2, has 'n/a' for coord_x00"):
        score(tmp_path, clean.replace("4.5", "n/a"))
