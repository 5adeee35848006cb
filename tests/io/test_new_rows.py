import numpy as np
import pytest

from pmtl_bayes import DataWarning, InputError
from pmtl_bayes.io.new_rows import read_new_rows


def test_new_rows_are_encoded_like_the_training_rows(learn, train, save):
    schema, metadata = learn()
    new = read_new_rows(
        {None: save("INCOME;Smoker;bmi;sex;age;id\n1200;Daily;31,25;MALE;51;008\n")}, schema, metadata
    )
    for found, expected in zip(schema.rows(new.X).blocks, schema.rows(train().data.X).blocks, strict=True):
        np.testing.assert_array_equal(found[0], expected[1])


def test_an_absent_view_is_missing_and_a_view_can_have_its_own_file(learn, save):
    schema, metadata = learn()
    main = {None: save("id,age,sex,bmi\na,40,male,25\n")}
    assert schema.rows(read_new_rows(main, schema, metadata).X).present.tolist() == [[True, False]]
    both = main | {"life": save("id,smoker,income\nb,None,9000\na,daily,8000\n", "life.csv")}
    assert schema.rows(read_new_rows(both, schema, metadata).X).present.tolist() == [
        [True, True],
        [False, True],
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,age,sex,bmi,smoker\na,40,male,25,None\n", "no column 'income', of the view 'life'"),
        ("id,age,sex,bmi,smokr,incme\na,40,male,25,None,1\n", "nearest match is 'incme'"),
        ("id,colour\na,red\n", "none of the model's columns"),
        ("id,age,sex,bmi\na,old,male,25\n", "row 2, column 'age': 'old' is not a number"),
    ],
)
def test_new_rows_that_do_not_fit_the_model(learn, save, text, message):
    schema, metadata = learn()
    with pytest.raises(InputError, match=message):
        read_new_rows({None: save(text)}, schema, metadata)


def test_a_column_that_training_ignored_is_no_misspelling(learn, clean, spec, save):
    schema, metadata = learn(clean.replace("smoker", "income2"), spec.replace('"smoker", ', ""))
    new = read_new_rows({None: save("id,age,sex,bmi,income2\na,40,male,25,x\n")}, schema, metadata)
    assert new.X["income"].isna().all()


def test_a_condition_on_a_column_of_no_view(learn, spec, save):
    schema, metadata = learn(spec=spec.replace('"sex", ', "") + '[applies]\nlife = { sex = ["female"] }')
    new = read_new_rows({None: save("id,age,bmi,sex\na,40,25,male\nb,40,25,Female\n")}, schema, metadata)
    assert schema.applicable(new.X)[0][:, 1].tolist() == [False, True]


def test_labels_and_ids_that_are_absent_are_pointed_out(learn, save):
    schema, metadata = learn()
    with pytest.warns(DataWarning) as caught:
        new = read_new_rows(
            {None: save("age,sex,bmi,health\n40,male,25,good\n")}, schema, metadata, labelled=True
        )
    assert ["no id column" in str(caught[0].message), "'diabetes'" in str(caught[1].message)] == [True, True]
    np.testing.assert_array_equal(schema.labels(new.X, new.y), [[np.nan, 1]])


def test_a_gene_does_not_stand_in_for_its_protein(learn, save):
    spec = '[views]\nrna = "Cd4"\nprotein = "CD4"\n[targets]\ny = "binary"'
    schema, metadata = learn("Cd4,CD4,y\n" + "1.5,10,0\n2.5,20,1\n" * 5, spec)
    new = read_new_rows({None: save("Cd4\n2\n")}, schema, metadata)
    assert schema.rows(new.X).present.tolist() == [[False, True]]
